#include "runtime/cuda/gpu.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <bit>
#include <forward_list>
#include <mutex>
#include <utility>

#include "lazyfuse/error.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/cublaslt.h"
#include "runtime/cuda/launch_graph.h"
#include "runtime/cuda/parameters.h"
#include "runtime/cuda/streams.h"

namespace lazyfuse::runtime {
namespace {

constexpr int64_t kSharedWithoutAsking = 48 << 10;

constexpr int kFirstDriverWithManyParameters = 12010;

// Older ones cannot put such a launch into a graph, be it ours or a user's capture.
constexpr int kFirstDriverWithEarlyStarts = 12030;

constinit std::optional<ir::Target> impersonated;

class Gpu final : public Backend, private ir::Library {
 public:
  Gpu(int index, const Driver& driver)
      : Backend(Device::cuda(index)),
        driver_(driver),
        context_(index, driver),
        target_(impersonated ? *impersonated : describe_device()) {}

  std::optional<ir::Target> gpu_target() const override { return target_; }

  // A start that fails says little about why, so it may have been for want of memory.
  ir::Library* load_cublaslt() override {
    std::call_once(cublaslt_opened_, [&] { cublaslt_ = Cublaslt::open(driver_version()); });
    if (cublaslt_ == nullptr) return nullptr;
    const Relaxed current(context_);
    if (cublaslt_->start()) return this;
    free_unused_memory();
    return cublaslt_->start() ? this : nullptr;
  }

  void start() override { context_.get(); }

  Streams* streams() override { return &streams_; }

  bool reaches(Address address) override {
    const Relaxed current(context_);
    CUdeviceptr usable = 0;
    const CUresult result =
        driver_.cuPointerGetAttribute(&usable, CU_POINTER_ATTRIBUTE_DEVICE_POINTER, address);
    if (result != CUDA_ERROR_INVALID_VALUE) check(result, "cuPointerGetAttribute");
    return result == CUDA_SUCCESS && usable == address;
  }

  void upload(Address to, const void* from, int64_t bytes) override {
    if (bytes == 0) return;
    const Relaxed current(context_);
    CUstream stream = streams_.stream();
    if (stream == CU_STREAM_LEGACY)
      return check(driver_.cuMemcpyHtoD(to, from, bytes), "cuMemcpyHtoD");
    check(driver_.cuMemcpyHtoDAsync(to, from, bytes, stream), "cuMemcpyHtoDAsync");
    check(driver_.cuStreamSynchronize(stream), "cuStreamSynchronize");
  }

  void download(void* to, Address from, int64_t bytes) override {
    if (bytes == 0) return;
    const Relaxed current(context_);
    CUstream stream = streams_.stream();
    if (stream == CU_STREAM_LEGACY)
      return check(driver_.cuMemcpyDtoH(to, from, bytes), "cuMemcpyDtoH");
    check(driver_.cuMemcpyDtoHAsync(to, from, bytes, stream), "cuMemcpyDtoHAsync");
    check(driver_.cuStreamSynchronize(stream), "cuStreamSynchronize");
  }

  void copy(Address to, Address from, int64_t bytes) override {
    if (bytes == 0) return;
    const Current current(context_);
    check(driver_.cuMemcpyDtoDAsync(to, from, bytes, streams_.stream()), "cuMemcpyDtoDAsync");
  }

  void clear(Address address, int64_t bytes) override {
    const Current current(context_);
    check(driver_.cuMemsetD8Async(address, 0, bytes, streams_.stream()), "cuMemsetD8Async");
  }

  Function load(const ir::Kernel& kernel, const std::string& code) override {
    if (kernel.calls_library) return {.calls_library = true};
    const Relaxed current(context_);
    CUmodule module = compile(code);
    CUfunction entry = nullptr;
    with_room([&] {  // The driver may put off loading until now.
      check(driver_.cuModuleGetFunction(&entry, module, kernel.name.c_str()),
            "cuModuleGetFunction");
    });
    const int64_t shared_bytes = ir::shared_bytes(kernel);
    if (shared_bytes > kSharedWithoutAsking) {
      check(driver_.cuFuncSetAttribute(entry, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                       static_cast<int>(shared_bytes)),
            "cuFuncSetAttribute");
    }
    return {.entry = entry,
            .threads = kernel.threads,
            .shared_bytes = shared_bytes,
            .tensor_maps = kernel.tensor_maps,
            .starts_early = kernel.starts_early && driver_version() >= kFirstDriverWithEarlyStarts};
  }

  Address counter() override {
    return with_room([&] { return streams_.counter(); });
  }

  void launch(const Function& function, Grid grid, std::span<uint64_t> words) override {
    if (function.calls_library) {
      const Relaxed current(context_);
      return with_room([&] { cublaslt_->multiply(words, streams_.stream()); });
    }
    const Current current(context_);
    KernelParameters parameters(context_, function, words);
    CUlaunchAttribute early_start{};
    early_start.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    early_start.value.programmaticStreamSerializationAllowed = 1;
    CUlaunchConfig launch{};
    launch.gridDimX = grid.blocks;
    launch.blockDimX = function.threads;
    launch.gridDimY = launch.gridDimZ = launch.blockDimY = launch.blockDimZ = 1;
    launch.sharedMemBytes = function.shared_bytes;
    launch.hStream = streams_.stream();
    launch.attrs = &early_start;
    launch.numAttrs = function.starts_early ? 1 : 0;
    with_room([&] {  // A kernel that spills registers needs memory for them.
      check(driver_.cuLaunchKernelEx(&launch, static_cast<CUfunction>(function.entry),
                                     parameters.pointers(), nullptr),
            "cuLaunchKernelEx");
    });
  }

  std::unique_ptr<LaunchGraph> new_graph() override { return new_cuda_graph(context_, streams_); }

  void synchronize() override {
    streams_.wait(Streams::Whose::this_thread);
    streams_.release_finished();
  }

  double time(absl::FunctionRef<void()> work) override {
    const Current current(context_);
    const auto new_event = [&] {
      CUevent event = nullptr;
      check(driver_.cuEventCreate(&event, CU_EVENT_DEFAULT), "cuEventCreate");
      return std::unique_ptr<CUevent_st, CUresult (*)(CUevent)>(event, driver_.cuEventDestroy);
    };
    const auto start = new_event();
    const auto end = new_event();
    check(driver_.cuEventRecord(start.get(), streams_.stream()), "cuEventRecord");
    work();
    check(driver_.cuEventRecord(end.get(), streams_.stream()), "cuEventRecord");
    check(driver_.cuEventSynchronize(end.get()), "cuEventSynchronize");
    float milliseconds = 0;
    check(driver_.cuEventElapsedTime(&milliseconds, start.get(), end.get()), "cuEventElapsedTime");
    return milliseconds / 1e3;
  }

 private:
  bool has_kernel_for(const ir::LibraryCall& call) override {
    const Relaxed current(context_);
    return with_room([&] { return cublaslt_->has_kernel_for(call); });
  }

  // The driver and cuBLASLt allocate too, and cannot use what lies in our cache.
  template <class Call>
  std::invoke_result_t<Call> with_room(const Call& call) {
    try {
      return call();
    } catch (const OutOfMemory&) {
      free_unused_memory();
      return call();
    }
  }

  void free_unused_memory() {
    reclaim();
    allocator.empty_cache();
  }

  bool has_room(int64_t bytes) override {
    const Relaxed current(context_);
    size_t free = 0;
    size_t total = 0;
    check(driver_.cuMemGetInfo(&free, &total), "cuMemGetInfo");
    return std::cmp_greater_equal(free, bytes);
  }

  Address reserve(int64_t bytes) override {
    const Relaxed current(context_);
    CUdeviceptr address = 0;
    const CUresult result = driver_.cuMemAlloc(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return 0;
    check(result, "cuMemAlloc");
    return address;
  }

  void release(Address address) override {
    streams_.wait(Streams::Whose::every_thread);
    const Relaxed current(context_);
    check(driver_.cuMemFree(address), "cuMemFree");
  }

  void reclaim() override {
    streams_.wait(Streams::Whose::every_thread);
    streams_.release_finished();
  }

  ir::Target describe_device() const {
    const int major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    const int minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    if (10 * major + minor < ir::kOldestGpu) {
      refuse_gpu(context_.index, absl::StrCat("its compute capability is ", major, ".", minor,
                                              ", and lazyfuse needs 7.5"));
    }
    const bool takes_many = driver_version() >= kFirstDriverWithManyParameters;
    return {
        .sm = 10 * major + minor,
        .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .resident_threads = attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
        .float64_slowdown = attribute(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
        .parameter_bytes = takes_many ? ir::kManyParameterBytes : ir::kFewParameterBytes,
    };
  }

  int driver_version() const {
    int version = 0;
    check(driver_.cuDriverGetVersion(&version), "cuDriverGetVersion");
    return version;
  }

  // The driver may write in these for as long as the library lives.
  struct JitOptions {
    std::array<char, 2048> log{};
    std::array<CUjit_option, 2> names{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    std::array<void*, 2> values{};
  };

  JitOptions& new_jit_options() {
    const std::scoped_lock lock(jit_mutex_);
    return jit_options_.emplace_front();
  }

  // The driver compiles libraries on many threads at once, but modules one after the other. Its
  // linker is as quick, but makes slower code.
  CUmodule compile(const std::string& ptx) {
    JitOptions& jit = new_jit_options();
    CUlibrary library = nullptr;
    with_room([&] {
      jit.values = {jit.log.data(), std::bit_cast<void*>(jit.log.size() - 1)};
      const CUresult loaded =
          driver_.cuLibraryLoadData(&library, ptx.c_str(), jit.names.data(), jit.values.data(),
                                    jit.names.size(), nullptr, nullptr, 0);
      leave_driver_before_it_ends();
      check(loaded, "cuLibraryLoadData", jit.log.data());
    });
    CUmodule module = nullptr;
    with_room([&] {  // The driver may put off compiling until now.
      const CUresult loaded = driver_.cuLibraryGetModule(&module, library);
      leave_driver_before_it_ends();
      check(loaded, "cuLibraryGetModule", jit.log.data());
    });
    return module;
  }

  int attribute(CUdevice_attribute which) const {
    int value = 0;
    check(driver_.cuDeviceGetAttribute(&value, which, context_.device), "cuDeviceGetAttribute");
    return value;
  }

  void check(CUresult result, const char* call, const char* log = "") const {
    if (result != CUDA_SUCCESS) context_.check(result, call, log);
  }

  const Driver& driver_;
  Context context_;
  Streams streams_{context_, allocator};
  const ir::Target target_;

  std::mutex jit_mutex_;
  std::forward_list<JitOptions> jit_options_;

  std::once_flag cublaslt_opened_;
  std::unique_ptr<Cublaslt> cublaslt_;
};

}  // namespace

int gpu_count() { return installation().gpus; }

std::string describe_gpu(int index) {
  const Driver& driver = installation().driver;
  const auto check = [&](CUresult result) {
    if (result != CUDA_SUCCESS) refuse_gpu(index, driver.describe(result));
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
  if (found.gpus == 0) refuse_gpu(index, found.problem);
  if (index >= found.gpus) refuse_gpu(index, absl::StrCat("the last GPU is cuda:", found.gpus - 1));
  refuse_if_lost(index);
  return std::make_unique<Gpu>(index, found.driver);
}

void impersonate_gpu(const ir::Target& target) { impersonated = target; }

}  // namespace lazyfuse::runtime
