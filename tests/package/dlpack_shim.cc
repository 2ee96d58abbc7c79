// What dlpack_test.py calls through ctypes.
#include <lazyfuse/lazyfuse.h>

using namespace lazyfuse;

extern "C" {

DLManagedTensor* pass_through(DLManagedTensor* x) { return to_dlpack(from_dlpack(x)); }

DLManagedTensor* add_to_itself(DLManagedTensor* given, CUstream_st* stream) {
  const StreamScope scope(stream);
  const Tensor x = from_dlpack(given);
  return to_dlpack(x + x);
}

void assign(DLManagedTensor* to, DLManagedTensor* from, CUstream_st* stream) {
  const StreamScope scope(stream);
  eval_into(from_dlpack(to), from_dlpack(from));
}

int64_t bytes_in_use() {
  synchronize();
  return stats().bytes_in_use;
}

}  // extern "C"
