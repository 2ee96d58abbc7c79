// What the tests of DLPack call through ctypes.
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

DLManagedTensorVersioned* pass_versioned_through(DLManagedTensorVersioned* x) {
  return to_dlpack_versioned(from_dlpack(x));
}

bool fill_with_ones(DLManagedTensorVersioned* x) {
  const Tensor blob = from_dlpack(x);
  try {
    eval_into(blob, ones({}, {.device = blob.device()}));
    return true;
  } catch (const ArgumentError&) {
    return false;
  }
}

int64_t bytes_in_use() {
  synchronize();
  return stats().bytes_in_use;
}

}  // extern "C"
