#include <lazyfuse/lazyfuse.h>

#include <iostream>

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace lazyfuse;
  const Tensor x = randn({64, 256, 256}), target = randn({64, 260, 260});
  eval(x, target);
  const auto [loss, dx] = value_and_grad([&](const Tensor& input) {
    return smooth_l1_loss(pad(hardswish(input), {2, 2, 2, 2}, PadMode::replicate), target);
  })(x);
  std::cout << explain({loss, dx}).kernels.size() << " kernel, loss " << loss.item<float>() << "\n";
}
