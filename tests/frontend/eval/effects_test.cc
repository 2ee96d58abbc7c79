// What indexing does besides computing: it reports bad indices, and it overwrites dead buffers.
#include <gmock/gmock.h>

#include <cstdint>
#include <sstream>
#include <string>
#include <thread>

#include "tests/support/check.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

auto throws(const std::string& text) { return ThrowsMessage<IndexError>(HasSubstr(text)); }
auto reading(const Tensor& x) {
  return [&x] { return x.to_vector<double>(); };
}
const auto kSynchronizing = [] { synchronize(); };

Tensor look_up(int64_t index) { return normals({5})(tensor({int64_t{0}, index})); }

TEST(BadIndex, ThrowsWithTheOpsLineAtEveryReadOfTheEvaluationsResults) {
  const int line = __LINE__ + 1;
  const Tensor bad = index_select(normals({5}), 0, tensor({1, -6})) + 1;
  const Tensor sibling = normals({3000}) * 2;
  eval(bad, sibling);
  const std::string message = "index -6 is out of range for a dim of extent 5 (at " __FILE__ ":" +
                              std::to_string(line) + ")";
  std::thread([&] { EXPECT_THAT(reading(bad), throws(message)); }).join();
  EXPECT_NO_THROW(synchronize());
  EXPECT_THAT(reading(bad), throws(message));
  EXPECT_THAT([&] { std::ostringstream() << sibling; }, throws(message));
  EXPECT_EQ(look_up(4).to_vector<float>().size(), 2);
}

TEST(BadIndex, ThatNobodyReadsIsThrownOnceToItsThread) {
  const Tensor other = normals({2});
  for (int i = 0; i < 600; ++i) eval(look_up(i == 550 || i == 590 ? i : -5));
  std::thread([&] { EXPECT_NO_THROW(reading(other)()); }).join();
  EXPECT_THAT(reading(other), throws("index 550 "));
  EXPECT_NO_THROW(reading(other)());

  eval(look_up(5));
  EXPECT_THAT(kSynchronizing, throws("index 5 "));
  EXPECT_NO_THROW(synchronize());
}

TEST(BadIndex, IsCaughtByEveryOpAndTouchesNoMemory) {
  const Tensor x = normals({3, 4});
  const Tensor rows = tensor({0, 3});
  const Tensor huge = tensor({uint64_t{1}, UINT64_MAX}, {.dtype = uint64});
  const Tensor classes = tensor({int64_t{0}, int64_t{1} << 32, int64_t{-100}});
  const std::vector<std::pair<Tensor, const char*>> cases{
      {x(huge), "index 18446744073709551615 "},
      {x(tensor(INT64_MIN)), "index -9223372036854775808 "},
      {gather_nd(x, tensor({{0, 4}})), "index 4 is out of range for a dim of extent 4"},
      {one_hot(tensor({-1}), 3), "class -1 is out of range for 3 classes"},
      {cross_entropy(x, classes), "class 4294967296 is out of range for 4 classes"},
      {grad([&](const Tensor& v) { return cross_entropy(v, classes); })(x), "class 4294967296"},
      {index_add(x, 0, rows, x(0)), "index 3 "},
      {index_add(x.to(int32), 0, rows, x(0)), "index 3 "},
      {slice_assign(x, {rows}, 1), "index 3 "},
  };
  for (const auto& [result, text] : cases) {
    expect_correct({result});  // It reads 0 and writes nothing.
    EXPECT_THAT(reading(result), throws(text));
  }
}

// The threads of a row kernel that have no row of their own compute with neutral elements.
TEST(BadIndex, IsNotReportedByIdleThreads) {
  const Tensor x = normals({3, 40});
  const Tensor best = argmax(x, 1, {.keepdim = true});
  const Tensor result = x - gather(x, 1, best);
  expect_correct({result});
  EXPECT_NO_THROW(reading(result)());
}

TEST(BadIndex, ChecksHoldNoMemoryOnceTheyAreRead) {
  synchronize();
  const int64_t before = stats().bytes_in_use;
  const Tensor plain = normals({2});
  const int64_t one_tensor = stats().bytes_in_use - before;
  const Tensor checked = look_up(1);
  reading(checked)();
  EXPECT_EQ(stats().bytes_in_use, before + 2 * one_tensor);
}

constexpr int64_t kCacheBytes = int64_t{4} * 64 * 40 * 4;

Tensor new_cache() { return normals({4, 64, 40}); }

// The most memory that evaluating `x` takes beyond what is in use.
int64_t bytes_to_evaluate(const Tensor& x) {
  reset_peak_bytes();
  const int64_t before = stats().bytes_in_use;
  eval(x);
  return stats().peak_bytes - before;
}

TEST(InPlace, UpdatingADeadTensorCostsTheSlice) {
  Tensor cache = new_cache();
  Tensor kept = cache * 1;
  eval(kept);
  const Tensor row = normals({4, 40});
  for (const int64_t step : {3, 4}) {
    const Index position = step == 3 ? Index(step) : Index(tensor(step));
    cache = slice_assign(cache, {Slice{}, position}, row * 2);
    cache = slice_assign(cache, {0, step + 9, Slice{{}, {}, -2}}, step);
    const Report report = explain({cache});
    for (const auto& kernel : report.kernels) EXPECT_LE(kernel.bytes_written, 640) << report;
    expect_fused_equals_unfused({cache});
    // The tensor is held, so it is stored although only its reader is asked for.
    EXPECT_LT(bytes_to_evaluate(sum(cache(Slice{}, Slice{0, step + 1}))), kCacheBytes / 4);
    EXPECT_TRUE(explain({cache}).kernels.empty());

    const Tensor old = kept;
    kept = slice_assign(slice_assign(old, {Slice{}, step}, row * 2),
                        {0, step + 9, Slice{{}, {}, -2}}, step);
    EXPECT_EQ(cache.to_vector<float>(), kept.to_vector<float>());
  }
}

TEST(InPlace, NothingThatCanBeReadIsOverwritten) {
  const std::vector<std::function<Tensor(const Tensor&)>> ways_to_keep{
      [](const Tensor& x) { return x; },
      [](const Tensor& x) { return x * 1; },
      [](const Tensor& x) {
        Tensor same_bytes = flatten(x);
        eval(same_bytes);
        return same_bytes;
      },
  };
  for (const auto& keep : ways_to_keep) {
    Tensor cache = new_cache();
    const std::vector<float> before = cache.to_vector<float>();
    const Tensor witness = keep(cache);
    cache = slice_assign(cache, {0, 0}, 7);
    EXPECT_GE(bytes_to_evaluate(cache), kCacheBytes);
    EXPECT_EQ(witness.to_vector<float>(), before);
  }

  const Tensor base = tensor({1, 2}) * 2;
  EXPECT_THAT(scatter_add(base, 0, tensor({1}), 5).to_vector<int>(), ElementsAre(2, 9));
  EXPECT_THAT(base.to_vector<int>(), ElementsAre(2, 4));
}

TEST(InPlace, AFailedEvaluationCanBeRepeated) {
  Tensor cache = new_cache();
  std::vector<float> expected = cache.to_vector<float>();
  expected[0] = 7;
  cache = slice_assign(cache, {0, 0, 0}, 7);
  const Tensor large = repeat(cache, {64, 1, 1});
  const int64_t launched = stats().kernels_launched;
  set_memory_limit(cache.device(), stats(cache.device()).bytes_in_use + kCacheBytes);
  EXPECT_THROW(eval(large), OutOfMemory);
  set_memory_limit(cache.device(), INT64_MAX);
  EXPECT_EQ(stats().kernels_launched, launched);
  EXPECT_EQ(cache.to_vector<float>(), expected);
}

}  // namespace
}  // namespace lazyfuse::testing
