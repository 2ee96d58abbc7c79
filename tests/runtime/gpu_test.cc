// The GPU backend against a driver made up here, and against the real one where there is a GPU.
#include "runtime/gpu.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "lazyfuse/lazyfuse.h"
#include "runtime/cuda_driver.h"

namespace lazyfuse::runtime {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

char primary_tag, hosts_tag;
CUctx_st* const kPrimary = reinterpret_cast<CUcontext>(&primary_tag);
CUctx_st* const kHosts = reinterpret_cast<CUcontext>(&hosts_tag);

struct Machine {
  int capability = 90;
  CUresult failure = CUDA_SUCCESS;  // Of every call that needs a context.
  std::vector<CUcontext> contexts = {kHosts};
  int retained = 0;
  int allowed_shared = 48 << 10;
  std::vector<uint64_t> launched;
} machine;

template <class... Arguments>
CUresult in_context(Arguments...) {
  return machine.contexts.back() == kPrimary ? machine.failure : CUDA_ERROR_INVALID_CONTEXT;
}

template <class T>
CUresult answer(T* result, std::type_identity_t<T> value) {
  *result = value;
  return CUDA_SUCCESS;
}

Driver fake_driver() {
  Driver driver;
  driver.cuGetErrorName = [](CUresult, const char** text) { return answer(text, "NAME"); };
  driver.cuGetErrorString = [](CUresult, const char** text) { return answer(text, "meaning"); };
  driver.cuDeviceGet = answer<CUdevice>;
  driver.cuDeviceGetAttribute = [](int* value, CUdevice_attribute which, CUdevice) {
    if (which == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) return answer(value, 99999);
    const bool major = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
    return answer(value, major ? machine.capability / 10 : machine.capability % 10);
  };
  driver.cuDevicePrimaryCtxRetain = [](CUcontext* context, CUdevice) {
    ++machine.retained;
    return answer(context, kPrimary);
  };
  driver.cuCtxGetCurrent = [](CUcontext* context) {
    return answer(context, machine.contexts.back());
  };
  driver.cuCtxPushCurrent = [](CUcontext context) {
    machine.contexts.push_back(context);
    return CUDA_SUCCESS;
  };
  driver.cuCtxPopCurrent = [](CUcontext*) {
    machine.contexts.pop_back();
    return CUDA_SUCCESS;
  };
  driver.cuMemAlloc = [](CUdeviceptr* address, size_t) { return in_context(*address = 4096); };
  driver.cuMemFree = in_context;
  driver.cuMemsetD8 = in_context;
  driver.cuMemcpyHtoD = in_context;
  driver.cuMemcpyDtoH = in_context;
  driver.cuMemcpyDtoDAsync = in_context;
  driver.cuModuleGetFunction = in_context;
  driver.cuStreamSynchronize = in_context;
  driver.cuModuleLoadDataEx = [](CUmodule*, const void*, unsigned, CUjit_option*, void** values) {
    return in_context(std::memcpy(values[0], "the log", 8));
  };
  driver.cuFuncSetAttribute = [](CUfunction, CUfunction_attribute, int bytes) {
    return in_context(machine.allowed_shared = bytes);
  };
  driver.cuLaunchKernel = [](CUfunction, unsigned blocks, unsigned, unsigned, unsigned threads,
                             unsigned, unsigned, unsigned shared, CUstream, void** words, void**) {
    machine.launched = {blocks, threads, shared, *static_cast<uint64_t*>(words[0]),
                        *static_cast<uint32_t*>(words[1])};
    return shared > unsigned(machine.allowed_shared) ? CUDA_ERROR_INVALID_VALUE : in_context();
  };
  return driver;
}

struct FakeGpu : ::testing::Test {
  FakeGpu() { machine = {}; }

  const Driver driver = fake_driver();
  ir::Kernel kernel{.name = "kernel",
                    .threads = 128,
                    .arrays = {{.space = ir::Space::shared, .dtype = float32, .size = 16384}},
                    .parameters = {},
                    .body = {}};
};

TEST_F(FakeGpu, TakesTheNewestTargetThatItRuns) {
  for (const auto& [capability, sm] : {std::pair{75, 75}, {86, 80}, {90, 90}, {120, 90}}) {
    machine.capability = capability;
    EXPECT_EQ(open_gpu(0, driver)->gpu_target(), (ir::Target{.sm = sm, .shared_bytes = 99999}));
  }
  machine.capability = 61;
  EXPECT_THAT([&] { open_gpu(3, driver); },
              ThrowsMessage<DeviceError>(HasSubstr("cuda:3: its compute capability is 6.1")));
}

TEST_F(FakeGpu, WorksInThePrimaryContextOnceNeededAndRestoresTheHosts) {
  const auto gpu = open_gpu(0, driver);
  gpu->synchronize();
  gpu->allocator.empty_cache();
  EXPECT_EQ(machine.retained, 0);

  int data = 0;
  const Address address = gpu->allocator.allocate(4)->address();
  gpu->upload(address, &data, 4);
  gpu->download(&data, address, 4);
  gpu->copy(address, address, 4);
  std::vector<uint64_t> words = {uint64_t{1} << 40, 7};
  gpu->launch(gpu->load(kernel, ""), {.blocks = 5}, words);
  gpu->allocator.empty_cache();

  EXPECT_THAT(machine.launched, ElementsAre(5, 128, 65536, words[0], 7));
  EXPECT_EQ(machine.retained, 1);
  EXPECT_THAT(machine.contexts, ElementsAre(kHosts));
}

TEST_F(FakeGpu, ReportsFailuresAndRecovers) {
  const auto gpu = open_gpu(0, driver);
  machine.failure = CUDA_ERROR_OUT_OF_MEMORY;
  EXPECT_THROW(gpu->counter(), OutOfMemory);
  machine.failure = CUDA_SUCCESS;
  EXPECT_NE(gpu->counter(), 0);

  machine.failure = CUDA_ERROR_OUT_OF_MEMORY;
  EXPECT_THAT([&] { gpu->allocator.allocate(100); },
              ThrowsMessage<OutOfMemory>(HasSubstr("cuda:0: cannot allocate 100 bytes")));
  machine.failure = CUDA_ERROR_INVALID_PTX;
  EXPECT_THAT([&] { gpu->load(kernel, ""); },
              ThrowsMessage<DeviceError>(
                  AllOf(HasSubstr("cuModuleLoadDataEx"), HasSubstr("NAME: meaning\nthe log"))));
  EXPECT_THAT(machine.contexts, ElementsAre(kHosts));
}

struct RealGpu : ::testing::Test {
  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
  }

  static int compute() { return sum(arange(100, {.device = Device::cuda()})).item<int>(); }
};

TEST_F(RealGpu, LeavesANewThreadWithoutAContext) {
  std::thread([] {
    EXPECT_EQ(compute(), 4950);
    CUcontext context = kHosts;
    EXPECT_EQ(installation().driver.cuCtxGetCurrent(&context), CUDA_SUCCESS);
    EXPECT_EQ(context, nullptr);
  }).join();
}

TEST_F(RealGpu, ThrowsInAForkedChild) {
  ASSERT_EQ(compute(), 4950);
  const pid_t child = fork();
  if (child == 0) {
    try {
      _exit(compute() == 4950 ? 1 : 2);
    } catch (const DeviceError& error) {
      _exit(std::strstr(error.what(), "forked") != nullptr ? 0 : 3);
    }
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(compute(), 4950);
}

}  // namespace
}  // namespace lazyfuse::runtime
