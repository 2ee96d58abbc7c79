// What an evaluation costs besides its kernels: memory, launches and the host's time.
#include <gmock/gmock.h>

#include <cstdlib>
#include <future>
#include <latch>
#include <list>
#include <new>
#include <thread>

#include "frontend/eval/plan_cache.h"
#include "frontend/record.h"
#include "frontend/settings.h"
#include "lazyfuse/lazyfuse.h"
#include "passes/memory/memory.h"
#include "tests/support/expect.h"
#include "tests/support/inputs.h"

namespace {
thread_local int64_t allocations = 0;
}

// These serve the whole test binary, and the library in it. A sanitiser needs its own.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool kCountsAllocations = false;
#else
constexpr bool kCountsAllocations = true;
[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  void* block = std::malloc(bytes);
  return block != nullptr ? block : throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }
#endif

namespace lazyfuse::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

Tensors several(int count, int64_t size) {
  Tensors tensors;
  for (int i = 0; i < count; ++i) tensors.push_back(normals({size + int64_t{37} * i}));
  return tensors;
}

TEST(Reuse, OnlyAReadAtTheSamePositionIsOverwritten) {
  const Shape shape{37, 37};
  const std::vector<std::pair<std::function<Tensors(const Tensor&)>, bool>> cases{
      {[](const Tensor& x) { return Tensors{x * x + 1}; }, true},
      {[](const Tensor& x) { return Tensors{x * normals({37}), sum(x)}; }, true},
      {[&](const Tensor& x) { return Tensors{x + transpose(normals(shape))}; }, true},
      {[](const Tensor& x) { return Tensors{x + pad(normals({35, 35}), {1, 1, 1, 1})}; }, true},
      {[](const Tensor& x) { return Tensors{x + transpose(x)}; }, false},
      {[](const Tensor& x) { return Tensors{x + flip(x, 1)}; }, false},
      {[](const Tensor& x) { return Tensors{x - x(3)}; }, false},
      {[](const Tensor& x) { return Tensors{x + 1, x(3, 3) * 2}; }, false},
      {[](const Tensor& x) { return Tensors{x + gather(x, 1, choices({37, 37}, 37))}; }, false},
      {[](const Tensor& x) { return Tensors{x + 1, clone(x)}; }, false},
  };
  for (const auto& [build, reuses] : cases) {
    const Tensors results = build(normals(shape));
    SCOPED_TRACE(explain(results).text());
    const Cost cost([&] { expect_correct(results); });
    if (reuses) {
      EXPECT_LT(cost.bytes, 4 * 37 * 37);
    }
  }
}

TEST(Reuse, SparesWhatAnotherHandleCanStillReach) {
  const std::vector<std::function<Tensor(const Tensor&)>> ways_to_keep{
      [](const Tensor& x) { return x; },
      [](const Tensor& x) { return -(-x); },
      [](const Tensor& x) {
        Tensor same_bytes = flatten(x);
        eval(same_bytes);
        return same_bytes;
      },
  };
  for (const auto& keep : ways_to_keep) {
    for (const bool through_witness : {false, true}) {
      Tensor x = normals({10, 100});
      const std::vector<float> before = x.to_vector<float>();
      const Tensor witness = keep(x);
      x = (through_witness ? witness : x) + 1;
      eval(x);
      EXPECT_EQ(witness.to_vector<float>(), before);
    }
  }
}

TEST(Reuse, NeedsNoKernelOfItsOwn) {
  Tensor x = normals({5000});
  EXPECT_GT(Cost([&] { eval(x * x - x); }).bytes, 0);
  x = x * x - x;
  const Cost cost([&] { eval(x); });
  EXPECT_EQ(cost.bytes, 0);
  EXPECT_EQ(cost.compiles, 0);
}

TEST(Reuse, AnEvaluationThatRunsOutOfMemoryChangesNothing) {
  Tensor x = from_data(std::vector<int>(4096, 1), {4096});
  x = x + 1;
  const Tensor large = repeat(cumsum(flip(x, 0), 0), {64});
  set_memory_limit(x.device(), stats(x.device()).bytes_in_use + 200'000);
  EXPECT_EQ(Cost([&] { EXPECT_THROW(eval(x, large), OutOfMemory); }).launches, 0);
  set_memory_limit(x.device(), INT64_MAX);
  EXPECT_THAT(x.to_vector<int>(), Each(2));
}

TEST(Reuse, ThreadsThatEvaluateOneTensorApplyItOnce) {
  constexpr int kThreads = 4;
  for (int round = 0; round < 20; ++round) {
    const Tensor x = from_data(std::vector<int>(1 << 18, round), {1 << 18}) + 1;
    std::latch ready(kThreads);
    std::vector<std::jthread> threads(kThreads);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        ready.arrive_and_wait();
        eval(x);
        EXPECT_EQ(sum(x).item<int64_t>(), int64_t{round + 1} << 18);
      });
    }
  }
}

TEST(Memory, OneLaunchPeaksWithinTwoPercentOfItsInputsAndOutputs) {
  constexpr int64_t kBytes = 4 << 20;
  const Tensor x = rand({1024, 1024});
  const Tensor target = rand({1024, 1024});
  eval(x, target);
  const auto loss = [&](const Tensor& v) { return huber_loss(hardswish(v), target); };
  const std::vector<std::pair<std::function<void()>, int64_t>> cases{
      {[&] { eval(value_and_grad(loss)(x)); }, 3 * kBytes},
      {[&] { eval(softmax(x)); }, 2 * kBytes},
      {[&] { eval(transpose(hardswish(x))); }, 2 * kBytes},
  };
  for (const auto& [call, all_bytes] : cases) {
    const Cost cost(call);
    EXPECT_EQ(cost.launches, 1);
    EXPECT_GE(cost.bytes, kBytes);
    EXPECT_LE(cost.bytes, kBytes + all_bytes / 50);
  }
}

TEST(Memory, TemporariesTakeTurnsInBlocksOfAboutTheirSize) {
  constexpr int kResult = passes::Lifetime::kResult;
  const std::vector<passes::Lifetime> lifetimes{{100, 0, 1}, {110, 1, 2},      {120, 2, 3},
                                                {10, 3, 4},  {70, 4, kResult}, {120, 4, kResult}};
  const passes::MemoryPlan plan = passes::plan_memory(lifetimes);
  EXPECT_THAT(plan.block_of, ElementsAre(0, 1, 0, 2, 3, 0));
  EXPECT_THAT(plan.block_bytes, ElementsAre(120, 110, 10, 70));
}

TEST(Combo, TensorsOfManySizesShareALaunch) {
  const std::vector<std::function<Tensor(const Tensor&)>> bodies{
      [](const Tensor& x) { return x * 2 + x.numel(); },
      [](const Tensor& x) { return sum(x * x); },
      [](const Tensor& x) { return where(x > 0, x, 1).to(float16); },
      [](const Tensor& x) { return x(choices({x.numel()}, 100)); },
  };
  for (const auto& body : bodies) {
    Tensors inputs = several(6, 300);
    inputs.insert(inputs.begin() + 2, normals({40'000}));
    const Tensors results = tree_map(body, std::exchange(inputs, {}));
    const Cost cost([&] {
      EXPECT_EQ(gpu_launches(results), 1);
      EXPECT_EQ(explain(results).kernels.size(), 1);
      expect_correct(results);
    });
    EXPECT_EQ(cost.launches, 1);
  }
}

TEST(Combo, WaitsForWhatItsMembersRead) {
  const Tensors gradients = several(5, 2000);
  Tensor squares = tensor(0.0F);
  for (const Tensor& gradient : gradients) squares += sum(gradient * gradient);
  const Tensors clipped = tree_map([&](const Tensor& x) { return x / squares; }, gradients);
  EXPECT_LE(Cost([&] { expect_correct(clipped); }).launches, 3);
}

TEST(Combo, AnOptimiserStepsInPlaceWithOneKernel) {
  const Tensors gradients = several(70, 100);
  Tensors together = tree_map([](const Tensor& x) { return x * x; }, gradients);
  Tensors alone = tree_map([](const Tensor& x) { return x * x; }, gradients);
  eval(together);
  eval(alone);
  AdamW optimizer;
  optimizer.step(together, gradients);
  const Cost cost([&] { optimizer.step(together, gradients); });
  EXPECT_EQ(cost.bytes, 0);
  EXPECT_LE(cost.launches, 3);
  EXPECT_LE(cost.compiles, 1);
  for (size_t i = 0; i < alone.size(); ++i) {
    AdamW own;
    for (int step = 0; step < 2; ++step) own.step(alone[i], gradients[i]);
    EXPECT_EQ(together[i].to_vector<float>(), alone[i].to_vector<float>()) << i;
  }
}

TEST(HotPath, RecordsAndEvaluatesWithoutAllocating) {
  if (default_device().is_cuda()) GTEST_SKIP() << "the driver's allocations would count too";
  if (!kCountsAllocations) GTEST_SKIP() << "a sanitiser has the allocator";
  const Tensor target = normals({1024});
  std::map<std::string, Tensor> state{{"a name too long to fit inside a string", normals({1024})}};
  const auto step = [&] {
    Tensor& x = state.begin()->second;
    for (int i = 0; i < 50; ++i) x = hardswish(x) * 0.5;
    eval(state, huber_loss(x, target));
  };
  const int64_t cold = allocations;
  for (int i = 0; i < 3; ++i) step();
  const int64_t warm = allocations;
  step();
  EXPECT_GT(warm, cold);
  EXPECT_EQ(allocations, warm);
}

// Loads nothing, and takes as long over it as it is told to.
class SlowBackend final : public runtime::Backend {
 public:
  SlowBackend() : Backend(Device::cpu()) {}

  std::function<void()> while_loading = [] {};

  runtime::Function load(const ir::Kernel& /*kernel*/, const std::string& /*code*/) override {
    while_loading();
    return {};
  }
  std::optional<ir::Target> gpu_target() const override { return std::nullopt; }
  void upload(runtime::Address, const void*, int64_t) override {}
  void download(void*, runtime::Address, int64_t) override {}
  void copy(runtime::Address, runtime::Address, int64_t) override {}
  void clear(runtime::Address, int64_t) override {}
  runtime::Address counter() override { return 0; }
  void launch(const runtime::Function&, runtime::Grid, std::span<uint64_t>) override {}
  void synchronize() override {}
  double time(absl::FunctionRef<void()>) override { return 0; }
  runtime::Address reserve(int64_t) override { return 0; }
  void release(runtime::Address) override {}
};

TEST(Threads, AreNotHeldUpByAnothersCompilation) {
  static std::list<SlowBackend> backends;  // Kernels are cached by their backend's address.
  SlowBackend& backend = backends.emplace_back();
  frontend::PlanCache cache(1000);
  const auto prepare = [&](const Tensor& x) {
    std::unique_lock lock(ir::graph_mutex());
    const frontend::Pending pending =
        frontend::collect({&frontend::node_of(x), 1}, frontend::Purpose::roots_only);
    lock.unlock();
    cache.get(pending.key, backend, /*fuse=*/true);
  };
  prepare(arange(1000));

  std::future<void> other;
  backend.while_loading = [&] {
    other = std::async(std::launch::async, [&] {
      prepare(arange(1000));  // A known plan, and then a new plan of a known kernel.
      prepare(arange(2000));
    });
    EXPECT_EQ(other.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  };
  prepare(-arange(1000));
  EXPECT_TRUE(other.valid());
  EXPECT_EQ(backend.kernels_compiled, 2);
}

}  // namespace
}  // namespace lazyfuse::testing
