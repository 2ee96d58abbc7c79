#include <gmock/gmock.h>

#include <latch>
#include <thread>

#include "frontend/eval/capture.h"
#include "frontend/eval/flush.h"
#include "frontend/eval/host_data.h"
#include "frontend/eval/plan_cache.h"
#include "frontend/record.h"
#include "frontend/settings.h"
#include "lazyfuse/lazyfuse.h"
#include "tests/support/inputs.h"

namespace lazyfuse::frontend {
namespace {

using testing::stored;

using ::testing::Each;
using ::testing::ElementsAre;

constexpr int64_t kMiB = 1 << 20;

// How far the statistics have moved since it was made.
struct Meter {
  Meter() { reset_peak_bytes(); }
  int64_t launches() const { return stats().kernels_launched - start.kernels_launched; }
  int64_t compiles() const { return stats().kernels_compiled - start.kernels_compiled; }
  int64_t peak() const { return stats().peak_bytes - start.bytes_in_use; }

  Stats start = stats();
};

bool is_stored(const Tensor& x) { return node_of(x)->storage != nullptr; }

void on_threads(int count, const std::function<void(int)>& body) {
  std::latch ready(count);
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) {
    threads[i] = std::jthread([&, i] {
      ready.arrive_and_wait();
      body(i);
    });
  }
}

TEST(Evaluation, CapturesEachNodeOnceWithItsDataApart) {
  const Tensor x = stored(tensor({1, 2, 3}));
  const Tensor shared = x + 7;
  const Capture captured = capture({clone(shared) * shared, x});
  EXPECT_EQ(ir::to_string(captured.graph),
            "%0 = input : int64[3]\n"
            "%1 = scalar : int64[]\n"
            "%2 = add %0 %1 : int64[3]\n"
            "%3 = mul %2 %2 : int64[3]\n"
            "return %3 %0\n");
  EXPECT_THAT(captured.scalars, ElementsAre(7));
  ASSERT_EQ(captured.inputs.size(), 1);
  EXPECT_EQ(download(*captured.inputs[0], 9), std::string("\1\0\0\0\0\0\0\0\2", 9));
}

TEST(Evaluation, LaunchesNothingForWhatIsStoredEmptyOrMerelyReshaped) {
  const Tensor x = stored(arange(6));
  const Tensor nothing = zeros({0, 3}) + 1;
  const Tensor matrix = reshape(x, {2, 3});
  const Meter meter;
  eval(x, nothing, matrix, matrix);
  EXPECT_EQ(meter.launches(), 0);
  EXPECT_EQ(meter.peak(), 0);
  EXPECT_THAT(nothing.to_vector<float>(), ElementsAre());
  EXPECT_THAT(matrix.to_vector<int>(), ElementsAre(0, 1, 2, 3, 4, 5));
}

TEST(Evaluation, KeepsAHeldTensorOnlyIfThePlanStoresItAnyway) {
  const FusionScope fused(true);
  const Tensor doubled = stored(arange(kMiB)) * 2;
  const Tensor total = sum(doubled);
  eval(doubled - total);
  EXPECT_FALSE(is_stored(doubled));
  ASSERT_TRUE(is_stored(total));
  EXPECT_EQ(total.item<int64_t>(), kMiB * (kMiB - 1));
}

TEST(Evaluation, UnfusedLaunchesEachOpInPlace) {
  Tensor x = stored(zeros({kMiB / 8}, {.dtype = int64}));
  for (int i = 0; i < 20; ++i) x += i;
  const FusionScope unfused(false);
  const Meter meter;
  eval(x);
  EXPECT_EQ(meter.launches(), 20);
  EXPECT_EQ(meter.peak(), 0);
  EXPECT_THAT(x.to_vector<int>(), Each(190));
}

TEST(Evaluation, StoresCompanionsButNotTheirs) {
  const auto f = value_and_grad([](const Tensor& x) { return sum(x * x); });
  const Tensor x = stored(tensor({1.0, 2.0}));
  {
    const auto [value, gradient] = f(x);
    EXPECT_EQ((value + 1).item<float>(), 6);
    EXPECT_TRUE(is_stored(gradient));
  }
  const FusionScope fused(true);
  const auto [value, gradient] = f(x);
  eval(x - gradient);
  EXPECT_TRUE(is_stored(value));
  EXPECT_FALSE(is_stored(gradient));
}

TEST(Evaluation, TakesTensorsOfSeveralDevices) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "there is only one device";
  const Tensor a = arange(3, {.device = Device::cpu()}) + 1;
  const Tensor b = arange(3, {.device = Device::cuda()}) + 2;
  eval(a, b);
  EXPECT_TRUE(is_stored(a) && is_stored(b));
  EXPECT_THAT(a.to_vector<int>(), ElementsAre(1, 2, 3));
  EXPECT_THAT(b.to_vector<int>(), ElementsAre(2, 3, 4));
  EXPECT_THROW(explain({a, b}), ArgumentError);
}

TEST(Caches, NewScalarsAndSizesCompileNothing) {
  const auto run = [](int64_t size, int scale) {
    EXPECT_EQ((from_data(std::vector<int>(size, 3), {size}) * scale - 1).to_vector<int>(),
              std::vector<int>(size, 3 * scale - 1));
  };
  run(1024, 5);
  const Meter meter;
  for (const int scale : {0, 1, -1, 77}) run(1024, scale);
  run(2048, 2);
  EXPECT_EQ(meter.compiles(), 0);
}

TEST(Caches, GraphsThatDifferInOneDetailGetPlansOfTheirOwn) {
  const Tensor x = stored(tensor({1, 2, 4}));
  const Tensor y = stored(tensor({8, 8, 8}));
  EXPECT_THAT((x * y - x).to_vector<int>(), ElementsAre(7, 14, 28));
  EXPECT_THAT((x * y - y).to_vector<int>(), ElementsAre(0, 8, 24));
  EXPECT_THAT(x(Slice{0, 2}).to_vector<int>(), ElementsAre(1, 2));
  EXPECT_THAT(x(Slice{1, 3}).to_vector<int>(), ElementsAre(2, 4));
}

TEST(Caches, PlansInUseStayAndOthersAreForgotten) {
  PlanCache cache(1000);
  const auto get = [&](int64_t size, bool fuse = true) {
    const ir::NodeRef node = node_of(zeros({0, size}));
    const std::scoped_lock lock(ir::graph_mutex());
    return cache.get(collect({&node, 1}, Purpose::roots_only).key, runtime::backend(node->device),
                     fuse);
  };
  const auto busy = get(1);
  const std::weak_ptr<const Program> idle = get(2);
  EXPECT_FALSE(idle.expired());
  EXPECT_NE(get(1, /*fuse=*/false), busy);
  for (int size = 3; size < 100; ++size) {
    get(size);
    ASSERT_EQ(get(1), busy);
  }
  EXPECT_TRUE(idle.expired());
}

TEST(Threads, CompileAKernelThatTheyAllMissOnce) {
  const Tensor x = stored(tensor({1, 2}, {.dtype = uint16}));
  static int rounds = 0;  // A chain that no earlier run in this process has compiled.
  ++rounds;
  const Meter meter;
  on_threads(8, [&](int) {
    const FusionScope fused(true);
    Tensor y = x;
    for (int i = 0; i < rounds + 6; ++i) y = (y ^ x) * y + x;
    eval(y);
  });
  EXPECT_EQ(meter.compiles(), 1);
}

TEST(Threads, ALoopAfterALargeModelIsCutAsSoonAsAny) {
  Tensor total = sum(stored(zeros({kMiB})));
  for (int i = 0; i < 300; ++i) total += stored(tensor(1.0));
  eval(total);
  const Meter meter;
  for (int i = 0; i < kFlushSize + 512; ++i) total = abs(total);
  EXPECT_GT(meter.launches(), 0);
}

TEST(Threads, ShareTensorsAndEachGetTheRightValue) {
  constexpr int64_t kSize = 100'000;  // Several blocks, so that sums count them.
  const Tensor x = stored(arange(kSize));
  std::vector<Tensor> pending(30);
  for (int i = 0; i < 30; ++i) pending[i] = x + i;
  on_threads(8, [&](int thread) {
    for (int i = 0; i < 30; ++i) {
      const Tensor& shared = pending[i];
      const Tensor total = sum(shared + thread);
      if ((i + thread) % 2 == 0) eval(shared);
      EXPECT_EQ(total.item<int64_t>(), kSize * (kSize - 1) / 2 + kSize * (i + thread));
    }
  });
}

void expect_flushes(const std::function<Tensor(const Tensor&)>& step) {
  Tensor x = stored(tensor({1, 2}));
  int most = 0;
  for (int i = 1; i <= 3 * kFlushSize; ++i) {
    x = step(x);
    if (i % 50 == 0) most = std::max(most, capture({x}).graph.size());
  }
  EXPECT_GT(most, kFlushSize / 2);
  EXPECT_LT(most, kFlushSize + 512);
  EXPECT_THAT(x.to_vector<int>(), ElementsAre(1, 2));
}

// A step that costs the compiler nothing.
Tensor other_shape(const Tensor& x) { return reshape(x, x.ndim() == 1 ? Shape{2, 1} : Shape{2}); }

TEST(Flush, BoundsAChain) { expect_flushes(other_shape); }

TEST(Flush, BoundsAChainWhoseLinksFirstFeedDeadEnds) {
  expect_flushes([](const Tensor& x) {
    static_cast<void>(x + 1);
    return other_shape(x);
  });
}

TEST(Flush, CountsASharedNodeOnce) {
  Tensor x = stored(tensor({1, 2}));
  const Meter meter;
  for (int i = 0; i < kFlushSize / 4; ++i) x = (x + x) * x;
  EXPECT_EQ(meter.launches(), 0);
  EXPECT_GT(capture({x}).graph.size(), kFlushSize / 2);
}

TEST(Flush, LeavesALargeModelWhole) {
  std::vector<Tensor> weights(100);
  for (Tensor& weight : weights) weight = stored(ones({2}));
  const auto launches_to_record = [&](int64_t size) {
    Tensor x = stored(ones({size}))(Slice{0, 2});
    const Meter meter;
    for (const Tensor& weight : weights) {
      x = x * weight;
      for (int n = 0; n < 2 * kFlushSize / 100 / 2; ++n) x = other_shape(other_shape(x));
    }
    return meter.launches();
  };
  EXPECT_EQ(launches_to_record(1 << 20), 0);
  EXPECT_GT(launches_to_record(1 << 10), 0);
}

TEST(Flush, RunsALoopWithoutEvalInBoundedMemory) {
  constexpr int kSteps = 3 * kFlushSize;
  const std::vector<int> data(64, 1);  // One block of 256 bytes.
  Tensor total = zeros({64}, {.dtype = int32});
  const Meter meter;
  for (int i = 0; i < kSteps; ++i) total += from_data(data, {64});
  EXPECT_THAT(total.to_vector<int>(), Each(kSteps));
  EXPECT_LT(meter.peak(), 256 * (kFlushSize + 512));
}

}  // namespace
}  // namespace lazyfuse::frontend
