// Contracts the operands in one .npz file, and writes the results to another. Line n of standard
// input is the equation for the arrays "n.0", "n.1" and so on, and its result is "n".
#include <lazyfuse/lazyfuse.h>

#include <iostream>

int main(int /*argc*/, char** argv) try {
  using namespace lazyfuse;
  const std::map<std::string, Tensor> arrays = load_npz(argv[1]);
  std::map<std::string, Tensor> results;
  for (std::string equation; std::getline(std::cin, equation);) {
    const std::string name = std::to_string(results.size());
    std::vector<Tensor> operands;
    const auto next = [&] { return arrays.find(name + '.' + std::to_string(operands.size())); };
    while (next() != arrays.end()) operands.push_back(next()->second);
    eval(results[name] = einsum(equation, operands));
  }
  save_npz(argv[2], results);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
