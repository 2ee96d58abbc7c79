#include "runtime/cuda/driver.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <utility>

namespace lazyfuse::runtime {
namespace {

constexpr int kOldestDriver = 12000;  // The first that reads PTX 8.0.

std::atomic<const char*> lost_because = nullptr;

// Returns the name of a function that the library lacks, or null.
const char* resolve(void* library, Driver& driver) {
#define LAZYFUSE_TEXT(name) #name
#define LAZYFUSE_RESOLVE(function)                                                          \
  driver.function =                                                                         \
      reinterpret_cast<decltype(driver.function)>(dlsym(library, LAZYFUSE_TEXT(function))); \
  if (driver.function == nullptr) return LAZYFUSE_TEXT(function);
  LAZYFUSE_DRIVER_FUNCTIONS(LAZYFUSE_RESOLVE)
#undef LAZYFUSE_RESOLVE
#undef LAZYFUSE_TEXT
  driver.cuGraphAddDependencies_v2 = reinterpret_cast<decltype(driver.cuGraphAddDependencies_v2)>(
      dlsym(library, "cuGraphAddDependencies_v2"));
  return nullptr;
}

Installation without_gpus(std::string problem, bool broken) {
  return {.driver = {}, .problem = std::move(problem), .broken = broken};
}

Installation probe() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return without_gpus(absl::StrCat("NVIDIA's driver is not installed (", dlerror(), ")"), false);
  }
  Driver driver;
  if (const char* missing = resolve(library, driver)) {
    return without_gpus(absl::StrCat("NVIDIA's driver has no function ", missing), true);
  }

  int version = 0;
  int gpus = 0;
  pthread_atfork(nullptr, nullptr,
                 [] { lost_because = "this process was forked after CUDA was initialised"; });
  CUresult result = driver.cuInit(0);
  if (result == CUDA_SUCCESS) result = driver.cuDriverGetVersion(&version);
  if (result == CUDA_SUCCESS) result = driver.cuDeviceGetCount(&gpus);
  if (result != CUDA_SUCCESS) {
    return without_gpus("NVIDIA's driver reports " + driver.describe(result),
                        result != CUDA_ERROR_NO_DEVICE && result != CUDA_ERROR_STUB_LIBRARY);
  }
  if (version < kOldestDriver) {
    return without_gpus(absl::StrCat("NVIDIA's driver supports CUDA ", version / 1000, ".",
                                     version % 1000 / 10, ", and lazyfuse needs 12.0"),
                        true);
  }
  return {.driver = driver, .gpus = gpus, .problem = gpus == 0 ? "the driver sees no GPU" : ""};
}

}  // namespace

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return absl::StrCat("error ", static_cast<int>(result));
  }
  return absl::StrCat(name, ": ", meaning);
}

const Installation& installation() {
  static const Installation found = probe();
  return found;
}

const char* why_driver_is_lost() { return lost_because.load(std::memory_order_relaxed); }

void leave_driver_before_it_ends() {
  // Handlers run newest first. Here atexit does nothing: see immortal.cc.
  on_exit([](int /*status*/, void* /*argument*/) { lost_because = "this process is exiting"; },
          nullptr);
}

}  // namespace lazyfuse::runtime
