#include "runtime/cuda/context.h"

#include <absl/strings/str_cat.h>

#include "lazyfuse/error.h"

namespace lazyfuse::runtime {
namespace {

// After one of these, the driver answers every call in the context with it.
bool is_sticky(CUresult result) {
  switch (result) {
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED: return true;
    default: return false;
  }
}

}  // namespace

void refuse_gpu(int index, const std::string& why) {
  throw DeviceError(absl::StrCat("cannot use cuda:", index, ": ", why));
}

void refuse_if_lost(int index) {
  if (const char* why = why_driver_is_lost()) refuse_gpu(index, why);
}

Context::Context(int index, const Driver& driver) : index(index), driver(driver) {
  check(driver.cuDeviceGet(&device, index), "cuDeviceGet");
}

CUcontext Context::get() {
  refuse_if_lost(index);
  if (!exists()) create();
  unsigned long long id = 0;
  const CUresult result = driver.cuCtxGetId(context_, &id);
  if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED || (result == CUDA_SUCCESS && id != id_)) {
    refuse_gpu(index,
               "it was reset, as by cudaDeviceReset, which freed lazyfuse's tensors and kernels");
  }
  check(result, "cuCtxGetId");
  return context_;
}

void Context::create() {
  const std::scoped_lock lock(starting_);
  if (exists()) return;
  CUcontext context = nullptr;
  const CUresult result = driver.cuDevicePrimaryCtxRetain(&context, device);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) check(result, "cuDevicePrimaryCtxRetain");
  if (result != CUDA_SUCCESS)
    refuse_gpu(index, "cuDevicePrimaryCtxRetain failed with " + driver.describe(result));
  leave_driver_before_it_ends();
  check(driver.cuCtxGetId(context, &id_), "cuCtxGetId");
  context_ = context;
}

void Context::check(CUresult result, const char* call, const char* log) const {
  if (result == CUDA_SUCCESS) return;
  const std::string message = absl::StrCat(call, " failed on cuda:", index, " with ",
                                           driver.describe(result), *log ? "\n" : "", log);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
  if (!is_sticky(result)) throw DeviceError(message);
  throw DeviceError(message +
                    ". Any earlier kernel in this process may be the cause, and the GPU stays "
                    "unusable until the process ends");
}

Current::Current(const Context& gpu, CUcontext context) : driver_(gpu.driver) {
  CUcontext outer = nullptr;
  gpu.check(driver_.cuCtxGetCurrent(&outer), "cuCtxGetCurrent");
  pushed_ = outer != context;
  if (pushed_) gpu.check(driver_.cuCtxPushCurrent(context), "cuCtxPushCurrent");
}

Current::~Current() {
  CUcontext popped = nullptr;
  if (pushed_) driver_.cuCtxPopCurrent(&popped);
}

}  // namespace lazyfuse::runtime
