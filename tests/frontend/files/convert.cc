// Loads one file and saves it as another, for files_test.py. An array's name is "x".
#include <lazyfuse/files.h>

#include <iostream>

int main(int argc, char** argv) try {
  using namespace lazyfuse;
  for (int i = 1; i + 1 < argc; i += 2) {
    const std::filesystem::path from = argv[i], to = argv[i + 1];
    const std::map<std::string, Tensor> tensors =
        from.extension() == ".npy"   ? decltype(tensors){{"x", load_npy(from)}}
        : from.extension() == ".npz" ? load_npz(from)
                                     : load_safetensors(from);
    to.extension() == ".npy"   ? save_npy(to, tensors.at("x"))
    : to.extension() == ".npz" ? save_npz(to, tensors)
                               : save_safetensors(to, tensors, {{"from", from.filename()}});
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
