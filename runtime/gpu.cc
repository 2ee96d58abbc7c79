#include "runtime/gpu.h"

#include <absl/container/fixed_array.h>
#include <absl/strings/str_cat.h>

#include <array>
#include <atomic>
#include <bit>
#include <mutex>

#include "ir/batch.h"
#include "lazyfuse/error.h"
#include "runtime/cublaslt.h"
#include "runtime/cuda_driver.h"

namespace lazyfuse::runtime {
namespace {

constexpr int64_t kSharedWithoutAsking = 48 << 10;
constexpr size_t kCounterBytes = sizeof(uint32_t) * ir::kMostMembers;

[[noreturn]] void refuse(int index, const std::string& why) {
  throw DeviceError(absl::StrCat("cannot use cuda:", index, ": ", why));
}

void refuse_if_forked(int index) {
  if (is_forked_child()) refuse(index, "this process was forked after CUDA was initialised");
}

class Gpu final : public Backend {
 public:
  Gpu(int index, const Driver& driver)
      : Backend(Device::cuda(index)), index_(index), driver_(driver) {
    check(driver_.cuDeviceGet(&device_, index), "cuDeviceGet");
    const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    for (const int sm : {75, 80, 90}) {
      if (10 * major + minor >= sm) target_.sm = sm;
    }
    if (!target_.is_gpu()) {
      refuse(index, absl::StrCat("its compute capability is ", major, ".", minor,
                                 ", and lazyfuse needs 7.5"));
    }
    target_.shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  }

  std::optional<ir::Target> gpu_target() const override { return target_; }

  bool load_cublaslt() override {
    std::call_once(cublaslt_tried_, [&] {
      const Current current(*this);
      int version = 0;
      check(driver_.cuDriverGetVersion(&version), "cuDriverGetVersion");
      cublaslt_ = Cublaslt::open(version);
    });
    return cublaslt_ != nullptr;
  }

  void upload(Address to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    const Current current(*this);
    check(driver_.cuMemcpyHtoD(to, from, bytes), "cuMemcpyHtoD");
  }

  void download(void* to, Address from, int64_t bytes) override {
    if (bytes == 0) return;
    const Current current(*this);
    check(driver_.cuMemcpyDtoH(to, from, bytes), "cuMemcpyDtoH");
  }

  void copy(Address to, Address from, int64_t bytes) override {
    if (bytes == 0) return;
    const Current current(*this);
    check(driver_.cuMemcpyDtoDAsync(to, from, bytes, CU_STREAM_LEGACY), "cuMemcpyDtoDAsync");
  }

  void clear(Address address, int64_t bytes) override {
    const Current current(*this);
    check(driver_.cuMemsetD8(address, 0, bytes), "cuMemsetD8");
  }

  Function load(const ir::Kernel& kernel, const std::string& code) override {
    if (kernel.calls_library) return {.calls_library = true};
    const Current current(*this);
    std::array<char, 2048> log{};
    std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void*, 2> values{log.data(), std::bit_cast<void*>(log.size() - 1)};
    CUmodule module = nullptr;
    const CUresult loaded = driver_.cuModuleLoadDataEx(&module, code.c_str(), options.size(),
                                                       options.data(), values.data());
    check(loaded, "cuModuleLoadDataEx", log.data());

    CUfunction entry = nullptr;
    check(driver_.cuModuleGetFunction(&entry, module, kernel.name.c_str()), "cuModuleGetFunction");
    const int64_t shared_bytes = ir::shared_bytes(kernel);
    if (shared_bytes > kSharedWithoutAsking) {
      check(driver_.cuFuncSetAttribute(entry, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       static_cast<int>(shared_bytes)),
            "cuFuncSetAttribute");
    }
    return {.entry = entry, .threads = kernel.threads, .shared_bytes = shared_bytes};
  }

  // A stream runs one kernel at a time, so one set of counters serves them all.
  Address counter() override {
    context();
    return counter_;
  }

  void launch(const Function& function, Grid grid, std::span<uint64_t> words) override {
    const Current current(*this);
    if (function.calls_library) return cublaslt_->multiply(words, CU_STREAM_LEGACY);
    // The driver reads as many bytes as each parameter has, and those are a word's low ones.
    // A table is one parameter, which starts at the first word.
    absl::FixedArray<void*, ir::kTableBytes / sizeof(uint64_t)> parameters(words.size());
    for (size_t i = 0; i < words.size(); ++i) parameters[i] = &words[i];
    check(driver_.cuLaunchKernel(static_cast<CUfunction>(function.entry), grid.blocks, 1, 1,
                                 function.threads, 1, 1, function.shared_bytes, CU_STREAM_LEGACY,
                                 parameters.data(), nullptr),
          "cuLaunchKernel");
  }

  void synchronize() override {
    if (context_ == nullptr) return;
    const Current current(*this);
    check(driver_.cuStreamSynchronize(CU_STREAM_LEGACY), "cuStreamSynchronize");
  }

  double time(absl::FunctionRef<void()> work) override {
    const Current current(*this);
    const auto new_event = [&] {
      CUevent event = nullptr;
      check(driver_.cuEventCreate(&event, CU_EVENT_DEFAULT), "cuEventCreate");
      return std::unique_ptr<CUevent_st, CUresult (*)(CUevent)>(event, driver_.cuEventDestroy);
    };
    const auto start = new_event();
    const auto end = new_event();
    check(driver_.cuEventRecord(start.get(), CU_STREAM_LEGACY), "cuEventRecord");
    work();
    check(driver_.cuEventRecord(end.get(), CU_STREAM_LEGACY), "cuEventRecord");
    check(driver_.cuEventSynchronize(end.get()), "cuEventSynchronize");
    float milliseconds = 0;
    check(driver_.cuEventElapsedTime(&milliseconds, start.get(), end.get()), "cuEventElapsedTime");
    return milliseconds / 1e3;
  }

 private:
  // Makes a context current while it lives, and then puts the caller's back.
  class Current {
   public:
    explicit Current(Gpu& gpu) : Current(gpu, gpu.context()) {}
    Current(const Gpu& gpu, CUcontext context) : driver_(gpu.driver_) {
      CUcontext outer = nullptr;
      gpu.check(driver_.cuCtxGetCurrent(&outer), "cuCtxGetCurrent");
      pushed_ = outer != context;
      if (pushed_) gpu.check(driver_.cuCtxPushCurrent(context), "cuCtxPushCurrent");
    }
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() {
      CUcontext popped = nullptr;
      if (pushed_) driver_.cuCtxPopCurrent(&popped);
    }

   private:
    const Driver& driver_;
    bool pushed_ = false;
  };

  Address reserve(int64_t bytes) override {
    const Current current(*this);
    CUdeviceptr address = 0;
    const CUresult result = driver_.cuMemAlloc(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return 0;
    check(result, "cuMemAlloc");
    return address;
  }

  void release(Address address) override {
    synchronize();
    const Current current(*this);
    check(driver_.cuMemFree(address), "cuMemFree");
  }

  CUcontext context() {
    refuse_if_forked(index_);
    if (context_ == nullptr) start();
    return context_;
  }

  void start() {
    const std::scoped_lock lock(starting_);
    if (context_ != nullptr) return;
    CUcontext context = nullptr;
    check(driver_.cuDevicePrimaryCtxRetain(&context, device_), "cuDevicePrimaryCtxRetain");
    const Current current(*this, context);
    check(driver_.cuMemAlloc(&counter_, kCounterBytes), "cuMemAlloc");
    check(driver_.cuMemsetD8(counter_, 0, kCounterBytes), "cuMemsetD8");
    context_ = context;
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(driver_.cuDeviceGetAttribute(&value, which, device_), "cuDeviceGetAttribute");
    return value;
  }

  void check(CUresult result, const char* call, const char* log = "") const {
    if (result == CUDA_SUCCESS) return;
    const std::string message = absl::StrCat(call, " failed on cuda:", index_, " with ",
                                             driver_.describe(result), *log ? "\n" : "", log);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory(message);
    throw DeviceError(message);
  }

  const int index_;
  const Driver& driver_;
  CUdevice device_ = 0;
  ir::Target target_;

  std::mutex starting_;
  std::atomic<CUcontext> context_ = nullptr;  // Set once the counter is ready.
  CUdeviceptr counter_ = 0;

  std::once_flag cublaslt_tried_;
  std::unique_ptr<Cublaslt> cublaslt_;
};

}  // namespace

int gpu_count() { return installation().gpus; }

std::string describe_gpu(int index) {
  const Driver& driver = installation().driver;
  const auto check = [&](CUresult result) {
    if (result != CUDA_SUCCESS) refuse(index, driver.describe(result));
  };
  CUdevice device = 0;
  check(driver.cuDeviceGet(&device, index));
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    check(driver.cuDeviceGetAttribute(&value, which, device));
    return value;
  };
  std::array<char, 256> name{};
  size_t bytes = 0;
  int version = 0;
  check(driver.cuDeviceGetName(name.data(), name.size() - 1, device));
  check(driver.cuDeviceTotalMem(&bytes, device));
  check(driver.cuDriverGetVersion(&version));
  return absl::StrCat(name.data(), ", compute capability ",
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR), ".",
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR), ", ", bytes >> 20,
                      " MiB, driver for CUDA ", version / 1000, ".", version % 1000 / 10);
}

bool gpu_expected() { return installation().gpus > 0 || installation().broken; }

std::unique_ptr<Backend> open_gpu(int index) {
  const Installation& found = installation();
  if (found.gpus == 0) refuse(index, found.problem);
  if (index >= found.gpus) refuse(index, absl::StrCat("the last GPU is cuda:", found.gpus - 1));
  refuse_if_forked(index);
  return open_gpu(index, found.driver);
}

std::unique_ptr<Backend> open_gpu(int index, const Driver& driver) {
  return std::make_unique<Gpu>(index, driver);
}

}  // namespace lazyfuse::runtime
