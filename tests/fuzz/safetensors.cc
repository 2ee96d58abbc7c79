// A file loads, or is refused with FileError.
#include "lazyfuse/files.h"
#include "tests/fuzz/file.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  try {
    (void)lazyfuse::load_safetensors(file_of(data, size));
  } catch (const lazyfuse::FileError&) {
    return 0;
  }
  return 0;
}
