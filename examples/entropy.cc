// The expression that docs/inspecting.md speeds up: the entropy of each row's softmax.
// usage: entropy [fast]
#include <lazyfuse/lazyfuse.h>

#include <iostream>

using namespace lazyfuse;

Tensor entropy(const Tensor& x, bool fast) {
  const Tensor top = fast ? amax(x, -1, {.keepdim = true}) : amax(x);
  const Tensor shifted = x - top;
  const Tensor weights = exp(shifted);
  const Tensor total = sum(weights, -1);
  return log(total) - sum(weights * shifted, -1) / total;
}

int main(int argc, char** argv) {
  const bool fast = argc > 1 && std::string(argv[1]) == "fast";
  const Tensor x = randn({16384, 1024});
  eval(x);
  Tensor result;
  for (int step = 0; step < 10; ++step) {
    result = entropy(x, fast);
    eval(result);
  }
  std::cout << "mean entropy " << mean(result).item<float>() << "\n";
}
