// The CUDA driver, opened at run time so that the library also loads on machines without one.
#pragma once

#include <cuda.h>

#include <string>
#include <type_traits>

// Newer headers name a version of it that drivers before CUDA 12.8 lack. All have the first.
#ifdef cuEventElapsedTime
#undef cuEventElapsedTime
extern "C" CUresult CUDAAPI cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end);
#endif

// The same holds for this one, and drivers before CUDA 12.3.
extern "C" CUresult CUDAAPI cuStreamGetCaptureInfo_v2(  // NOLINT(readability-redundant-declaration)
    CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*, const CUgraphNode**, size_t*);

namespace lazyfuse::runtime {

// Every function that we call. cuda.h turns some of these names into versioned ones.
#define LAZYFUSE_DRIVER_FUNCTIONS(X)   \
  X(cuInit)                            \
  X(cuDriverGetVersion)                \
  X(cuGetErrorName)                    \
  X(cuGetErrorString)                  \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGet)                       \
  X(cuDeviceGetName)                   \
  X(cuDeviceTotalMem)                  \
  X(cuDeviceGetAttribute)              \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuCtxGetId)                        \
  X(cuCtxGetCurrent)                   \
  X(cuCtxPushCurrent)                  \
  X(cuCtxPopCurrent)                   \
  X(cuMemGetInfo)                      \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuMemsetD8Async)                   \
  X(cuMemcpyHtoD)                      \
  X(cuMemcpyDtoH)                      \
  X(cuMemcpyHtoDAsync)                 \
  X(cuMemcpyDtoHAsync)                 \
  X(cuMemcpyDtoDAsync)                 \
  X(cuLibraryLoadData)                 \
  X(cuLibraryGetModule)                \
  X(cuModuleGetFunction)               \
  X(cuFuncSetAttribute)                \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventSynchronize)                \
  X(cuEventElapsedTime)                \
  X(cuLaunchKernelEx)                  \
  X(cuTensorMapEncodeTiled)            \
  X(cuCtxGetDevice)                    \
  X(cuPointerGetAttribute)             \
  X(cuEventQuery)                      \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuStreamGetCtx)                    \
  X(cuStreamIsCapturing)               \
  X(cuGraphCreate)                     \
  X(cuGraphAddKernelNode)              \
  X(cuGraphInstantiateWithFlags)       \
  X(cuGraphUpload)                     \
  X(cuGraphExecKernelNodeSetParams)    \
  X(cuGraphLaunch)                     \
  X(cuGraphExecDestroy)                \
  X(cuGraphDestroy)                    \
  X(cuUserObjectCreate)                \
  X(cuGraphRetainUserObject)           \
  X(cuStreamGetCaptureInfo_v2)         \
  X(cuStreamCreate)                    \
  X(cuStreamWaitEvent)                 \
  X(cuStreamSynchronize)

// All calls go through a table, so that the library loads where there is no driver.
struct Driver {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define LAZYFUSE_DECLARE(function) std::add_pointer_t<decltype(::function)> function = nullptr;
  LAZYFUSE_DRIVER_FUNCTIONS(LAZYFUSE_DECLARE)
  LAZYFUSE_DECLARE(cuGraphAddDependencies_v2)  // Null before CUDA 12.3.
#undef LAZYFUSE_DECLARE

  // "CUDA_ERROR_NO_DEVICE: no CUDA-capable device is detected"
  std::string describe(CUresult result) const;
};

// What was found on this machine.
struct Installation {
  Driver driver;
  int gpus = 0;
  std::string problem;  // Why there are none.
  bool broken = false;  // There is a driver, and more is wrong than a lack of GPUs.
};

// Loads and initialises the driver, once. Never throws.
const Installation& installation();

// Null, unless the driver must no longer be called: in a forked child, or late in an exit.
const char* why_driver_is_lost();

// The driver destroys its statics at exit, and crashes if it is then asked to compile. Call this
// after anything that may have made more of them.
void leave_driver_before_it_ends();

}  // namespace lazyfuse::runtime
