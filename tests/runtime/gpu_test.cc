// What only a real GPU and its driver can show.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <thread>

#include "lazyfuse/lazyfuse.h"
#include "runtime/cuda/driver.h"
#include "tests/support/rerun.h"
#include "tests/support/soak.h"

namespace lazyfuse::runtime {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct RealGpu : ::testing::Test {
  void SetUp() override {
    if (cuda_device_count() == 0) GTEST_SKIP() << "there is no GPU";
  }

  static int compute() { return sum(arange(100, {.device = Device::cuda()})).item<int>(); }
};

TEST_F(RealGpu, LeavesANewThreadWithoutAContext) {
  std::thread([] {
    EXPECT_EQ(compute(), 4950);
    CUcontext context = nullptr;
    EXPECT_EQ(installation().driver.cuCtxGetCurrent(&context), CUDA_SUCCESS);
    EXPECT_EQ(context, nullptr);
  }).join();
}

// The host program's own calls of the driver, in the primary context.
#define DRIVER(function, ...)              \
  reinterpret_cast<decltype(&::function)>( \
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), DRIVER_NAME(function)))(__VA_ARGS__)
#define DRIVER_NAME(function) #function

struct RealStreams : RealGpu {
  void SetUp() override {
    RealGpu::SetUp();
    if (IsSkipped()) return;
    ASSERT_EQ(DRIVER(cuDevicePrimaryCtxRetain, &context, 0), CUDA_SUCCESS);
    ASSERT_EQ(DRIVER(cuCtxSetCurrent, context), CUDA_SUCCESS);
  }
  void TearDown() override {
    if (context != nullptr) DRIVER(cuCtxSetCurrent, nullptr);
  }
  static CUstream new_stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
    CUstream stream = nullptr;
    EXPECT_EQ(DRIVER(cuStreamCreate, &stream, flags), CUDA_SUCCESS);
    return stream;
  }

  CUcontext context = nullptr;
};

TEST_F(RealStreams, PassTensorsOnAndAreDestroyedWhileBusy) {
  const DeviceScope device(Device::cuda());
  constexpr int64_t kSize = 1 << 25;
  Tensor x = zeros({kSize}, {.dtype = int32});
  std::vector<Tensor> sums;
  for (int step = 0; step < 60; ++step) {
    CUstream stream = step % 5 == 0 ? nullptr : new_stream();
    {
      const StreamScope scope(stream);
      if (step % 2 == 0) eval(sums.emplace_back(sum(cumsum(x, 0)(tensor({-1}))) - sum(x)));
      x = x + 1;
      eval(x);
    }
    if (stream != nullptr) DRIVER(cuStreamDestroy, stream);
  }
  EXPECT_EQ(sum(x).item<int64_t>(), 60 * kSize);
  for (const Tensor& each : sums) EXPECT_EQ(each.item<int64_t>(), 0);
}

TEST_F(RealStreams, ServeEightThreadsThatShareTensors) {
  constexpr int64_t kSize = 1 << 22;
  const Tensor x = arange(kSize, {.device = Device::cuda()});
  std::vector<Tensor> shared(200);
  for (int i = 0; i < std::ssize(shared); ++i) shared[i] = cumsum(x % 2 + i, 0);
  std::vector<std::jthread> threads(8);
  for (int own = 0; own < 8; ++own) {
    threads[own] = std::jthread([&, own, stream = new_stream()] {
      const StreamScope scope(stream);
      for (int i = 0; i < std::ssize(shared); ++i) {
        if ((i + own) % 3 == 0) eval(shared[i]);
        EXPECT_EQ(amax(shared[i] + own).item<int64_t>(), kSize / 2 + kSize * i + own);
      }
    });
  }
}

TEST_F(RealStreams, ComeAndGoWithTheirThreadsInBoundedMemory) {
  const Tensor x = arange(1 << 16, {.device = Device::cuda()});
  eval(x);
  Tensor total = zeros_like(x);
  int steps = 0;
  testing::expect_bounded_memory(10'000, 1 << 20, [&](int /*step*/) {
    CUstream stream = new_stream();
    std::thread([&] {
      const StreamScope scope(stream);
      total += gather(x, 0, x % 2);
      eval(total, sum(total));
    }).join();
    DRIVER(cuStreamDestroy, stream);
    ++steps;
  });
  EXPECT_EQ(amax(total).item<int>(), steps);
}

TEST_F(RealStreams, LeaveAnotherThreadsCaptureValid) {
  for (const unsigned flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
    CUstream captured = new_stream(flags);
    CUstream own = new_stream();
    const StreamScope scope(captured);
    ASSERT_EQ(compute(), 4950);
    ASSERT_EQ(DRIVER(cuStreamBeginCapture, captured, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
    EXPECT_THAT(compute, ThrowsMessage<DeviceError>(HasSubstr("being captured")));
    std::thread([&] {
      if (flags == CU_STREAM_DEFAULT) {
        EXPECT_THAT(compute, ThrowsMessage<DeviceError>(HasSubstr("being captured")));
      }
      const StreamScope other(own);
      const Tensor x = ones({512, 512 + flags}, {.device = Device::cuda()});
      EXPECT_EQ(amax(matmul(transpose(x), x)).item<int>(), 512);
      synchronize();
      empty_cache();
    }).join();
    CUgraph graph = nullptr;
    EXPECT_EQ(DRIVER(cuStreamEndCapture, captured, &graph), CUDA_SUCCESS);
  }
}

TEST_F(RealStreams, LeaveACaptureValidBeforeTheFirstScope) {
  if (!testing::is_rerun_with()) return;
  ASSERT_EQ(compute(), 4950);
  CUstream captured = new_stream(CU_STREAM_DEFAULT);
  ASSERT_EQ(DRIVER(cuStreamBeginCapture, captured, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
  std::thread([] {
    EXPECT_THAT(compute, ThrowsMessage<DeviceError>(HasSubstr("being captured")));
    EXPECT_THAT(synchronize, ThrowsMessage<DeviceError>(HasSubstr("being captured")));
  }).join();
  CUgraph graph = nullptr;
  EXPECT_EQ(DRIVER(cuStreamEndCapture, captured, &graph), CUDA_SUCCESS);
  EXPECT_EQ(compute(), 4950);
}

struct RealCaptures : RealStreams {
  // Memory of the host program's, which lasts as long as the process.
  static Tensor new_blob(const Tensor& value) {
    CUdeviceptr address = 0;
    EXPECT_EQ(DRIVER(cuMemAlloc, &address, value.numel() * element_size(value.dtype())),
              CUDA_SUCCESS);
    const Tensor blob = from_blob(std::bit_cast<void*>(address), value.shape(), Device::cuda(),
                                  {.dtype = value.dtype()});
    eval_into(blob, value);
    return blob;
  }

  using Graph = std::shared_ptr<CUgraphExec_st>;

  static Graph capture(CUstream stream, const std::function<void()>& work) {
    EXPECT_EQ(DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_GLOBAL), CUDA_SUCCESS);
    EXPECT_NO_THROW(work());
    CUgraph graph = nullptr;
    CUgraphExec executable = nullptr;
    EXPECT_EQ(DRIVER(cuStreamEndCapture, stream, &graph), CUDA_SUCCESS);
    EXPECT_EQ(DRIVER(cuGraphInstantiateWithFlags, &executable, graph, 0), CUDA_SUCCESS);
    DRIVER(cuGraphDestroy, graph);
    return {executable, [](CUgraphExec each) { DRIVER(cuGraphExecDestroy, each); }};
  }

  static void replay(const Graph& graph, CUstream stream) {
    EXPECT_EQ(DRIVER(cuGraphLaunch, graph.get(), stream), CUDA_SUCCESS);
    EXPECT_EQ(DRIVER(cuStreamSynchronize, stream), CUDA_SUCCESS);
  }
};

TEST_F(RealCaptures, GiveTheBitsOfPlainCallsOnNewData) {
  const DeviceScope device(Device::cuda());
  for (const unsigned flags : {CU_STREAM_NON_BLOCKING, CU_STREAM_DEFAULT}) {
    CUstream stream = new_stream(flags);
    const StreamScope scope(stream);
    const Tensor x = new_blob(zeros({1024, 1024}));
    const Tensor total = new_blob(zeros({}));
    Tensor weight = randn({1024, 1024}) / 32;
    const Tensor rates = rand({5});
    eval(weight, rates);
    const auto decay = [](const Tensor& h, const Tensor& rate) {
      return std::pair(sin(h) * rate, sum(h));
    };
    const auto layer = compile([](const Tensor& h, const Tensor& w) { return tanh(matmul(h, w)); });
    const auto step = [&] {
      const auto [last, sums] = scan(decay, layer(x, weight), rates);
      const Tensor change = cumsum(last, 1) / 1024;
      eval_into(x, x + change);
      eval_into(total, total + sum(sums) + amax(x));
    };
    const auto outcome = [&](uint64_t seed, const std::function<void()>& call) {
      Generator generator(seed);
      eval_into(x, randn(x.shape(), {.generator = &generator}));
      eval_into(total, zeros({}));
      for (int i = 0; i < 3; ++i) call();
      return std::pair(x.to_vector<float>(), total.item<float>());
    };
    const std::array wanted{outcome(1, step), outcome(2, step)};
    const Graph graph = capture(stream, step);
    eval(weight = weight * 0);  // The graph keeps the old value.
    empty_cache();
    EXPECT_TRUE(outcome(1, [&] { replay(graph, stream); }) == wanted[0]);
    EXPECT_TRUE(outcome(2, [&] { replay(graph, stream); }) == wanted[1]);
  }
}

TEST_F(RealCaptures, NeedNoWarmUpAndNeverOverwriteAnInput) {
  const DeviceScope device(Device::cuda());
  CUstream stream = new_stream();
  const StreamScope scope(stream);
  const Tensor out = new_blob(zeros({}));
  Tensor table = zeros({1 << 16});
  eval(table);
  const Graph graph = capture(stream, [&] {
    table = index_add(table, 0, arange(3), ones({3}));
    eval_into(out, sum(std::exchange(table, {})) * 7);
  });
  for (int i = 0; i < 2; ++i) {
    replay(graph, stream);
    EXPECT_EQ(out.item<float>(), 21);
  }
}

TEST_F(RealCaptures, ReportABadIndexOfAnyReplayOnce) {
  const DeviceScope device(Device::cuda());
  CUstream stream = new_stream();
  const StreamScope scope(stream);
  const Tensor index = new_blob(tensor({2}));
  const Tensor out = new_blob(zeros({1}));
  const Graph graph = capture(stream, [&] { eval_into(out, arange(10)(index)); });
  replay(graph, stream);
  synchronize();
  EXPECT_EQ(out.item<float>(), 2);
  for (const int position : {77, 3}) {
    eval_into(index, tensor({position}));
    replay(graph, stream);
  }
  EXPECT_THAT(synchronize, ThrowsMessage<IndexError>(HasSubstr("index 77 is out of range")));
  EXPECT_NO_THROW(synchronize());
}

TEST_F(RealCaptures, GiveBackTheirMemoryAfterTheirGraph) {
  const DeviceScope device(Device::cuda());
  CUstream stream = new_stream();
  const StreamScope scope(stream);
  const Tensor x = new_blob(ones({1 << 20}));
  const auto bytes = [] {
    synchronize();
    empty_cache();
    return stats().bytes_in_use + stats().bytes_cached;
  };
  const int64_t before = bytes();
  Graph graph = capture(stream, [&] { eval_into(x, flip(x, 0) + sum(x)); });
  replay(graph, stream);
  EXPECT_GE(bytes(), before + (4 << 20));
  graph.reset();
  for (int i = 0; i < 1000 && bytes() > before; ++i) usleep(10'000);  // The driver tells us late.
  EXPECT_LE(bytes(), before);
}

TEST_F(RealGpu, SaysThatItWasReset) {
  if (!testing::is_rerun_with()) return;
  ASSERT_EQ(compute(), 4950);
  ASSERT_EQ(DRIVER(cuDevicePrimaryCtxReset, 0), CUDA_SUCCESS);
  EXPECT_THAT(compute, ThrowsMessage<DeviceError>(HasSubstr("it was reset")));
  CUcontext started_again = nullptr;
  ASSERT_EQ(DRIVER(cuDevicePrimaryCtxRetain, &started_again, 0), CUDA_SUCCESS);
  EXPECT_THAT(compute, ThrowsMessage<DeviceError>(HasSubstr("it was reset")));
}

TEST_F(RealGpu, RunsTheTargetThatTheTestsChose) {
  const char* chosen = std::getenv("LAZYFUSE_TEST_TARGET");
  if (chosen == nullptr) GTEST_SKIP() << "LAZYFUSE_TEST_TARGET is not set";
  const Tensor x = sum(arange(100, {.device = Device::cuda()}) * 0.5);
  EXPECT_EQ(explain({x}).ptx(), explain({x}, {.target = chosen}).ptx());
}

TEST_F(RealGpu, RefusesToBorrowMemoryThatItCannotReach) {
  std::vector<float> on_host(4);
  EXPECT_THAT([&] { (void)from_blob(on_host.data(), {4}, Device::cuda()); },
              ThrowsMessage<ArgumentError>(HasSubstr("not in memory that cuda:0 can use")));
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
