// What the driver is told when a program repeats, and when the user captures one.
#include <gmock/gmock.h>

#include <bit>
#include <latch>
#include <set>
#include <thread>

#include "frontend/interop/dlpack_versioned.h"
#include "lazyfuse/lazyfuse.h"
#include "tests/runtime/cuda/fixture.h"

namespace lazyfuse {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int kLayers = 8;

Tensor layers(Tensor x, const Tensor& weight) {
  for (int i = 0; i < kLayers; ++i) x = matmul(x, weight);
  return x;
}

struct Graphs : fake::Fixture {
  void SetUp() override {
    Fixture::SetUp();
    weight = ones({32, 32}, {.device = Device::cuda()});
    eval(weight);
  }

  void warm_up() const {
    for (int i = 0; i < 5; ++i) eval(layers(weight, weight) * 2.0);
  }

  Tensor weight;
};

TEST_F(Graphs, RunAProgramThatRepeatsWithOneCall) {
  eval(layers(weight, weight) * 2.0);
  EXPECT_EQ(machine.graphs, 0);
  warm_up();
  const fake::Machine& now = machine;
  const auto before = std::tuple(now.graph_launches, now.launches[0], stats().kernels_launched);
  eval(layers(weight, weight) * 2.0);
  EXPECT_EQ(now.graphs, 1);
  EXPECT_EQ(now.graph_changes, 0);
  EXPECT_EQ(now.graph_launches, std::get<0>(before) + 1);
  EXPECT_EQ(now.launches[0], std::get<1>(before) + kLayers);
  EXPECT_EQ(stats().kernels_launched, std::get<2>(before) + kLayers);
}

struct Starts {
  int sm;
  int driver;
  bool are_early;
};

struct EarlyStarts : fake::Fixture, ::testing::WithParamInterface<Starts> {};

TEST_P(EarlyStarts, NeedHopperAndADriverThatCanPutThemInAGraph) {
  machine.target.sm = GetParam().sm;
  machine.version = GetParam().driver;
  const Tensor weight = ones({32, 32}, {.device = Device::cuda()});
  eval(weight);
  machine.early_starts = 0;
  for (int i = 0; i < 5; ++i) eval(layers(weight, weight));
  EXPECT_EQ(machine.graphs, 1);
  // Three runs of plain launches, and then the edges of the graph.
  EXPECT_EQ(machine.early_starts, GetParam().are_early ? 3 * kLayers + kLayers - 1 : 0);
}

INSTANTIATE_TEST_SUITE_P(, EarlyStarts,
                         ::testing::Values(Starts{90, 12030, true}, Starts{120, 13000, true},
                                           Starts{90, 12020, false}, Starts{89, 13000, false}),
                         [](const auto& each) {
                           return std::to_string(each.param.sm) + "_" +
                                  std::to_string(each.param.driver);
                         });

TEST_F(Graphs, StartNoMapEarlyNorAKernelThatStoresMuch) {
  machine.early_starts = 0;
  const Tensor large = softmax(repeat(weight, {64, 64}));
  eval(large);
  eval(weight + 1.0);
  EXPECT_EQ(machine.early_starts, 0);
  eval(sum(large, 1));
  EXPECT_EQ(machine.early_starts, 1);
}

TEST_F(Graphs, ChangeOnlyTheLaunchesThatDiffer) {
  warm_up();
  eval(layers(weight, weight) * 3.0);
  EXPECT_EQ(machine.graph_changes, 1);
  EXPECT_THAT(machine.launched, ::testing::Contains(std::bit_cast<uint32_t>(3.0F)));

  // Each result keeps its block. Only its own launch names that, so the others stay as they are.
  std::vector<Tensor> kept;
  const auto keep_one = [&] { eval(kept.emplace_back(sum(layers(weight, weight), 1))); };
  for (int i = 0; i < 5; ++i) keep_one();
  machine.graph_changes = 0;
  for (int i = 0; i < 20; ++i) keep_one();
  EXPECT_EQ(machine.graph_changes, 20);
}

TEST_F(Graphs, KeepNoMemoryAndFollowTheirBlocksWhenThoseMove) {
  const size_t before = machine.allocated();
  warm_up();
  empty_cache();
  EXPECT_EQ(machine.allocated(), before);
  warm_up();  // The fixture sees any address of a freed block.
  EXPECT_EQ(machine.graphs, 1);
}

TEST_F(Graphs, GiveWayToPlainLaunchesWithoutMemory) {
  machine.graph_bytes = machine.memory;
  const int before = machine.launches[0];
  warm_up();
  EXPECT_EQ(machine.launches[0], before + 5 * kLayers);
  EXPECT_EQ(machine.graph_launches, 0);
  machine.graph_bytes = 0;
  warm_up();
  EXPECT_GT(machine.graph_launches, 0);
}

TEST_F(Graphs, LaunchNothingWhenTheirBlocksDoNotFit) {
  warm_up();
  set_memory_limit(Device::cuda(), stats().bytes_in_use + 4096);
  const int before = machine.launches[0];
  const Tensor y = layers(weight, weight) * 2.0;
  EXPECT_THROW(eval(y), OutOfMemory);
  EXPECT_EQ(machine.launches[0], before);
  set_memory_limit(Device::cuda(), 1 << 20);
  eval(y);
  EXPECT_EQ(machine.launches[0], before + kLayers);
}

TEST_F(Graphs, AreOfOneStreamEach) {
  machine.busy = true;
  for (const char* name : {"a", "b"}) {
    const StreamScope scope(fake::new_stream(name));
    warm_up();
  }
  EXPECT_EQ(machine.graphs, 2);
}

struct Captures : Graphs {
  void SetUp() override {
    Graphs::SetUp();
    eval(memory = zeros_like(weight));
    lent = to_dlpack(memory);
    blob = from_blob(static_cast<float*>(lent->dl_tensor.data), {32, 32}, Device::cuda());
  }
  void TearDown() override {
    lent->deleter(lent);
    Graphs::TearDown();
  }

  void capture(const std::function<void()>& work) {
    const StreamScope scope(stream);
    machine.captured = stream;
    ++machine.captures;
    work();
    machine.captured = nullptr;
  }

  CUstream stream = fake::new_stream("a");
  Tensor memory;
  DLManagedTensor* lent = nullptr;
  Tensor blob;
};

TEST_F(Captures, KeepTheirMemoryUntilTheirGraphIsDestroyed) {
  const size_t before = machine.allocated();
  std::set<uint64_t> captured;
  machine.on_launch = [&] {
    for (const uint64_t word : machine.launched) {
      if (machine.blocks.contains(word)) captured.insert(word);
    }
  };
  capture([&] { eval_into(blob, layers(blob, weight) + sum(layers(weight, blob))); });
  machine.on_launch = [&] {
    for (const uint64_t word : machine.launched) EXPECT_FALSE(captured.contains(word));
  };
  weight = {};
  eval(weight = ones({32, 32}, {.device = Device::cuda()}));
  warm_up();
  empty_cache();
  EXPECT_GE(captured.size(), 4);
  for (const uint64_t address : captured) EXPECT_TRUE(machine.blocks.contains(address));

  fake::destroy_captures();
  synchronize();
  empty_cache();
  EXPECT_EQ(machine.allocated(), before);
}

TEST_F(Captures, TakePlainLaunchesOfAProgramThatRepeats) {
  const auto work = [&] { eval_into(blob, layers(weight, weight)); };
  for (int i = 0; i < 5; ++i) work();
  const int before = machine.launches[0];
  capture([&] {
    for (int i = 0; i < 5; ++i) work();
  });
  EXPECT_EQ(machine.launches[0], before + 5 * kLayers);
}

TEST_F(Captures, RefuseWhatTheyCannotRepeatBeforeAnyLaunch) {
  const auto refusal = [](const char* why) {
    return ThrowsMessage<DeviceError>(AllOf(HasSubstr(why), HasSubstr("graphs_test.cc")));
  };
  const auto is_short = [](const Tensor& x) { return sum(x) < 9; };
  const auto noisy = [](const Tensor& x, const Tensor&) { return std::pair(dropout(x, 0.5), x); };
  const int before = machine.launches[0];
  capture([&] {
    EXPECT_THAT([&] { eval_into(blob, dropout(blob, 0.5)); }, refusal("random draw"));
    EXPECT_THAT([&] { eval_into(blob, scan(noisy, blob, weight).first); }, refusal("random draw"));
    EXPECT_THAT([&] { eval_into(blob, while_loop(is_short, [](auto x) { return x + 1; }, blob)); },
                refusal("while_loop"));
    const auto both = value_and_grad(
        [](const Tensor& x) { return sum(x * x) + sum(rand({4}, {.device = x.device()})); })(blob);
    EXPECT_THAT([&] { eval_into(blob, both.second); }, refusal("random draw"));
    EXPECT_THAT([&] { eval(weight + 1); }, ThrowsMessage<DeviceError>(HasSubstr("only eval_into")));
    EXPECT_THROW((void)weight.to_vector<float>(), DeviceError);
    EXPECT_THROW((void)tensor({1, 2}, {.device = Device::cuda()}), DeviceError);
  });
  EXPECT_EQ(machine.launches[0], before);
}

TEST_F(Captures, LeaveHeldTensorsPendingOrElseRefuseThem) {
  const Tensor held = matmul(weight, weight);
  Tensor old;
  capture([&] {
    old = blob + 1;
    eval_into(blob, matmul(held, old));
    eval_into(blob, matmul(held, old));
    const auto step = [&](const Tensor& h, const Tensor& x) { return std::pair(h * held, x); };
    eval_into(blob, scan(step, old, weight).first);
  });
  EXPECT_NO_THROW((void)held.to_vector<float>());
  const auto is_refused = ThrowsMessage<DeviceError>(HasSubstr("only that capture"));
  EXPECT_THAT([&] { eval(old); }, is_refused);
  capture([&] { EXPECT_THAT([&] { eval_into(blob, old); }, is_refused); });
}

TEST_F(Captures, HaveTheirIndicesCheckedWithoutTheDefaultStream) {
  const Tensor rows = arange(32, {.device = Device::cuda()});
  eval(rows);
  capture([&] { eval_into(blob, weight(rows)); });
  machine.captured_blocks = true;
  EXPECT_NO_THROW(synchronize());
  machine.captured_blocks = false;
}

TEST_F(Captures, BeginWhileAnotherThreadEmptiesTheCache) {
  eval_into(blob, weight + 1);
  std::vector<Tensor> many(4000);
  for (Tensor& each : many) eval(each = weight + 1);
  many.clear();
  capture([&] {
    std::latch started(2);
    const std::jthread other([&] {
      started.arrive_and_wait();
      empty_cache();
    });
    started.arrive_and_wait();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    eval_into(blob, weight + 1);
  });
  EXPECT_EQ(stats().bytes_cached, 0);
}

TEST_F(Captures, PutOffUnaskedEvaluations) {
  capture([&] {
    Tensor x = blob;
    for (int i = 0; i < 5000; ++i) x = x + 1;
    EXPECT_NO_THROW(eval_into(blob, x));
  });
}

}  // namespace
}  // namespace lazyfuse
