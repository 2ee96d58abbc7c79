// Slices of evaluated tensors that move from one evaluation to the next.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <numeric>
#include <set>

#include "frontend/eval/host_data.h"
#include "frontend/eval/plan_cache.h"
#include "frontend/record.h"
#include "frontend/settings.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using frontend::Pending;
using frontend::Program;
using X = const Tensor&;
using AtTurn = std::function<Tensor(int64_t)>;

Pending pending_of(X x) {
  const std::scoped_lock lock(ir::graph_mutex());
  return frontend::collect({&frontend::node_of(x), 1}, frontend::Purpose::roots_only);
}

// Each turn must give the bits of a plan that was made for it alone.
size_t count_plans(const AtTurn& at, int turns) {
  frontend::PlanCache cache(1 << 20);
  runtime::Backend& backend = runtime::backend(default_device());
  std::set<std::shared_ptr<const Program>> programs;
  for (int turn = 0; turn < turns; ++turn) {
    const Tensor x = at((turn + turns / 2) % turns);  // Shifts go both ways.
    const auto bytes_from = [&](const Program& program, Pending& pending) {
      return frontend::download(*program.run(pending)[0], frontend::node_of(x)->bytes());
    };
    Pending shifted = pending_of(x);
    const auto shared = cache.get_shifted(shifted, backend, frontend::fusion_enabled());
    programs.insert(shared);
    Pending alone = pending_of(x);
    const Program own(ir::decode(alone.key), backend, frontend::fusion_enabled());
    EXPECT_TRUE(bytes_from(*shared, shifted) == bytes_from(own, alone)) << "in turn " << turn;
  }
  return programs.size();
}

// A load past either end of the memory would fault.
TEST(MovingSlices, WithAStepStayInsideTheirBuffer) {
  const DeviceScope cpu(Device::cpu());
  constexpr int64_t kPage = 4096;
  constexpr int64_t kCount = 3 * kPage / sizeof(float);
  auto* pages =
      static_cast<char*>(mmap(nullptr, 5 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + kPage, 3 * kPage, PROT_READ | PROT_WRITE), 0);
  auto* numbers = reinterpret_cast<float*>(pages + kPage);
  std::iota(numbers, numbers + kCount, 0);
  for (const int64_t step : {2, 3, 4}) {
    const int64_t span = 63 * step + 1;
    const int64_t last = kCount - span;
    for (const int64_t start : {last % 16 + 16, last, int64_t{32}, int64_t{0}}) {
      const Tensor x = from_blob(numbers, {kCount}, Device::cpu());
      const Values doubled = values_of(x(Slice{start, start + span, step}) * 2);
      EXPECT_EQ(doubled.front(), 2 * start);
      EXPECT_EQ(doubled.back(), 2 * (start + span - 1));
    }
  }
  munmap(pages, 5 * kPage);
}

TEST(MovingSlices, ShareAFewPlansAndKeepTheirBits) {
  const Tensor rows = noise({200, 8}, float32, 1);
  const Tensor wide = noise({25, 300}, float32, 2);
  const Tensor line = noise({5000}, float64, 3);
  const Tensor w = noise({25, 8}, float32, 4);
  const auto misfit = [](X v, X seen) { return sum(square(tanh(matmul(transpose(seen), v)))); };
  const std::vector<std::pair<AtTurn, size_t>> loops{
      {[&](int64_t t) { return sum(square(rows(Slice{t, t + 25}) - w)); }, 2},
      {[&](int64_t t) { return grad(misfit)(w, rows(Slice{t, t + 25})); }, 2},
      {[&](int64_t t) { return softmax(rows(t + 1) - rows(t)); }, 2},
      {[&](int64_t t) { return rows(Slice{t + 30, t, -3}); }, 2},
      {[&](int64_t t) { return sum(wide(Slice{}, Slice{t, t + 100}), 1); }, 16},
      {[&](int64_t t) { return sum(transpose(wide)(Slice{t, t + 8}) * transpose(w)); }, 16},
      {[&](int64_t t) { return sum(pad(line(Slice{t, t + 4000}), {3, 5})); }, 8},
      {[&](int64_t t) { return cumsum(reshape(line, {250, 20})(t), 0) * sum(rows(2 * t)); }, 2},
  };
  for (size_t i = 0; i < loops.size(); ++i) {
    SCOPED_TRACE(i);
    const auto& [at, plans] = loops[i];
    EXPECT_EQ(count_plans(at, 16), plans);
    EXPECT_EQ(count_plans(at, 64), plans);
  }
}

TEST(MovingSlices, StayRightWhereTheyCannotShare) {
  const Tensor x = counting({40, 16});
  const Tensor tall = counting({64, 32});
  for (int64_t t = 0; t < 20; ++t) {
    const auto first = static_cast<double>(16 * t);
    EXPECT_EQ(values_of(x(t) - x(0))[0], first);
    EXPECT_EQ(values_of(x(2 * t) - x(t))[0], first);
    EXPECT_EQ(values_of(x(t) + x)[0], first);
    EXPECT_EQ(values_of((x + 1)(t))[0], first + 1);
    EXPECT_EQ(values_of(reshape(transpose(tall), {-1})(Slice{16 * t, 16 * t + 16}))[0],
              t % 4 * 512 + t / 4);
    EXPECT_EQ(values_of(slope([&](X v) { return v(t); }, x))[16 * t], 1);
  }
}

TEST(MovingSlices, AreShiftedByAnEvaluationButNotInARoutine) {
  const Tensor x = counting({40, 16});
  for (int64_t t = 0; t < 40; ++t) {
    const auto row = [t](X all) { return all(t) * all(t); };
    const double wanted = 256.0 * t * t;
    EXPECT_EQ(values_of(row(x))[0], wanted);
    EXPECT_EQ(values_of(row(x))[0], wanted);
    EXPECT_EQ(values_of(compile(row)(x))[0], wanted);
  }
  Pending first = pending_of(-x(0));
  Pending later = pending_of(-x(7));
  EXPECT_EQ(shifted_program_for(first, x.device()), shifted_program_for(later, x.device()));
}

TEST(MovingSlices, ReadABlob) {
  if (default_device() != Device::cpu()) GTEST_SKIP() << "The blob is in the host's memory";
  std::vector<float> memory(400);
  std::iota(memory.begin(), memory.end(), 0);
  const Tensor blob = from_blob(memory.data() + 1, {99, 4}, Device::cpu());
  const AtTurn at = [&](int64_t t) { return blob(Slice{t, t + 5}) * 2; };
  EXPECT_EQ(count_plans(at, 64), 4);
  for (int t = 0; t < 64; ++t) EXPECT_EQ(values_of(at(t))[0], 2 * (1 + 4 * t));
}

TEST(MovingSlices, LeaveTheViewsBeforeThemWhereTheyAre) {
  const Tensor x = arange(4096).to(float32);
  eval(x);
  for (const int start : {0, 64}) {
    std::vector<Tensor> rests{x};  // So long a chain is cut, and one of its views is stored.
    for (int i = 0; i < 800; ++i) rests.push_back(rests.back()(Slice{1}));
    EXPECT_EQ((rests.back()(Slice{start, start + 16}) * 2).to_vector<float>()[0], 1600 + 2 * start);
    for (int i = 760; i < 800; ++i) EXPECT_EQ(rests[i].to_vector<float>()[0], i);
  }
}

}  // namespace
}  // namespace lazyfuse::testing
