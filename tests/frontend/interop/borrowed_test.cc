// from_blob, eval_into and DLPack, on the default device.
#include <gmock/gmock.h>

#include <filesystem>
#include <functional>

#include "frontend/interop/dlpack_versioned.h"
#include "lazyfuse/lazyfuse.h"
#include "tests/support/check.h"
#include "tests/support/host_memory.h"
#include "tests/support/rerun.h"

namespace lazyfuse {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::Memory;
using testing::Strided;
using ::testing::ThrowsMessage;

const std::vector<Strided> kWritable = {
    {{20, 36}, 0, {36, 1}},
    {{20, 36}, 3, {36, 1}},
    {{20, 36}, 16, {48, 1}},
    {{20, 37}, 1, {41, 1}},
    {{20, 36}, 0, {1, 21}},
    {{20, 36}, 1900, {-80, -2}},
    {{3, 1, 5, 4}, 7, {2, 99, 40, 7}},
    {{}, 5, {}},
    {{0, 3}, 0, {3, 1}},
};

int64_t launches_of(const std::function<void()>& work) {
  const int64_t before = stats().kernels_launched;
  work();
  return stats().kernels_launched - before;
}

TEST(Borrowed, ReadsAnyStrides) {
  Memory memory(2000);
  std::vector<Strided> cases = kWritable;
  cases.insert(cases.end(), {{{4, 9}, 2, {0, 1}}, {{5, 6, 2}, 9, {2, 3, -1}}, {{3}, 1, {0}}});
  for (const Strided& each : cases) {
    SCOPED_TRACE(::testing::Message() << each.shape << " by " << each.strides);
    const Tensor blob = memory.blob(each.shape, each.first, each.strides);
    EXPECT_EQ(blob.to_vector<int64_t>(), each.positions());
    testing::expect_correct({blob * 2});
  }
}

template <class T>
void expect_written(const Strided& into, const Tensor& value) {
  SCOPED_TRACE(::testing::Message() << into.shape << " by " << into.strides);
  Memory<T> memory(2000);
  std::vector<T> expected = memory.read();
  eval_into(memory.blob(into.shape, into.first, into.strides), value);
  const std::vector<T> values = expand(value, into.shape).to_vector<T>();
  const std::vector<int64_t> positions = into.positions();
  for (size_t i = 0; i < values.size(); ++i) expected[positions[i]] = values[i];
  EXPECT_EQ(memory.read(), expected);
}

TEST(Borrowed, WritesItsElementsAndNothingBetweenThem) {
  for (const Strided& into : kWritable) {
    const Tensor x = randint(-99, 0, into.shape);
    eval(x);
    expect_written<float>(into, x * 2);
    expect_written<int8_t>(into, x);
  }
  expect_written<double>(kWritable[3], tensor(-1));
}

TEST(Borrowed, IsWrittenByEachShapeOfKernel) {
  const Tensor x = randint(-9, 0, {20, 37}).to(float32);
  const Tensor y = randint(-9, 0, {37, 20}).to(float32);
  const Tensor z = randint(-9, 0, {37, 37}).to(float32);
  eval(x, y, z);
  const Strided& pitched = kWritable[3];
  const std::vector<std::pair<Strided, std::function<Tensor()>>> cases = {
      {pitched, [&] { return x - amax(x, 1, {.keepdim = true}); }},
      {pitched, [&] { return transpose(y) + 1; }},
      {pitched, [&] { return cumsum(x, 1); }},
      {pitched, [&] { return matmul(x, z); }},
      {pitched, [&] { return sort(x).values; }},
      {{{20}, 3, {5}}, [&] { return sum(x, 1); }},
      {{{37}, 3, {5}}, [&] { return sum(x, 0); }},
      {{{}, 3, {}}, [&] { return sum(x); }},
  };
  for (const auto& [into, value] : cases) {
    expect_written<float>(into, value());
    Memory memory(2000);
    const Tensor blob = memory.blob(into.shape, into.first, into.strides);
    EXPECT_EQ(launches_of([&] { eval_into(blob, value()); }), launches_of([&] { eval(value()); }));
  }
}

TEST(Borrowed, TakesALossAndItsGradientInOneKernelWithoutATemporary) {
  Memory input(64 * 128);
  Memory output(64 * 128);
  const auto [loss, gradient] = value_and_grad([](const Tensor& x) { return sum(x * x); })(
      input.blob({64, 100}, 1, {128, 1}));
  reset_peak_bytes();
  const int64_t before = stats().bytes_in_use;
  EXPECT_EQ(launches_of([&] {
              eval_into(output.blob({64, 100}, 2, {128, 1}), gradient);
              eval(loss);
            }),
            1);
  EXPECT_LT(stats().peak_bytes - before, 64 * 100);
  EXPECT_EQ(output.read()[128 + 2 + 99], 2 * (128 + 1 + 99));
}

TEST(Borrowed, ShowsItsMemoryWhileWhatIsEvaluatedFromItStays) {
  Memory memory(4);
  const Tensor blob = memory.blob({4});
  const std::vector<Tensor> snapshots = {clone(blob), reshape(blob, {2, 2}), blob.to(float32)};
  const Tensor passed_through = clone(blob);
  eval(blob, snapshots, passed_through + 1);
  memory.write({9, 8, 7, 6});
  EXPECT_THAT(blob.to_vector<int>(), ElementsAre(9, 8, 7, 6));
  for (const Tensor& each : snapshots) EXPECT_THAT(each.to_vector<int>(), ElementsAre(0, 1, 2, 3));
  eval_into(blob, zeros({}));
  EXPECT_THAT(passed_through.to_vector<int>(), ElementsAre(9, 8, 7, 6));
}

TEST(Borrowed, FollowsItsMemoryThroughAnyNumberOfReadsAndWrites) {
  for (const Strided& each : kWritable) {
    SCOPED_TRACE(::testing::Message() << each.shape << " by " << each.strides);
    Memory memory(2000);
    const Tensor blob = memory.blob(each.shape, each.first, each.strides);
    std::vector<int64_t> expected = each.positions();
    for (int step = 0; step < 5; ++step) {
      eval_into(blob, blob + 1);
      for (int64_t& value : expected) ++value;
      ASSERT_EQ(blob.to_vector<int64_t>(), expected);
    }
    memory.write(std::vector<float>(2000, 7));
    EXPECT_EQ(blob.to_vector<int>(), std::vector(expected.size(), 7));
  }
}

TEST(Borrowed, IsWrittenUnderTheLogTheDumpAndTheProfile) {
  const std::string dump = ::testing::TempDir() + "lazyfuse-dump-" + std::to_string(getpid());
  for (const std::string& setting : {std::string("LAZYFUSE_LOG=1"), "LAZYFUSE_DUMP=" + dump,
                                     std::string("LAZYFUSE_PROFILE=1")}) {
    if (!testing::is_rerun_with({setting})) continue;
    Memory memory(6);
    eval_into(memory.blob({3}, 0, {2}), tensor({1.0, 2.0, 3.0}) + memory.blob({3}, 1, {2}));
    EXPECT_THAT(memory.read(), ElementsAre(2, 1, 5, 3, 8, 5));
    return;
  }
  std::filesystem::remove_all(dump);
}

TEST(Borrowed, KeepsPendingReadersRightWhenItIsWritten) {
  Memory memory(6);
  const Tensor blob = memory.blob({5});
  const Tensor direct = blob * 10;
  const Tensor through_another = memory.blob({2}, 4) + 1;
  const Tensor slope = grad([](const Tensor& x) { return sum(x * x); })(blob);
  eval_into(blob, flip(memory.blob({5}, 1), 0) + blob * 2);
  EXPECT_THAT(memory.read(), ElementsAre(5, 6, 7, 8, 9, 5));
  EXPECT_THAT(direct.to_vector<int>(), ElementsAre(0, 10, 20, 30, 40));
  EXPECT_THAT(through_another.to_vector<int>(), ElementsAre(5, 6));
  EXPECT_THAT(slope.to_vector<int>(), ElementsAre(0, 2, 4, 6, 8));
}

TEST(Borrowed, IsNeverUpdatedInPlace) {
  Memory memory(8192);
  const std::vector<float> before = memory.read();
  const std::vector<std::function<Tensor(Tensor)>> updates = {
      [](const Tensor& x) { return x + 1; },
      [](const Tensor& x) { return slice_assign(x, {3}, -1); },
      [](const Tensor& x) { return scatter_add(x, 0, tensor({3}), -1); }};
  for (const auto& update : updates) {
    const Tensor result = update(memory.blob({8192}));
    EXPECT_NE(result.to_vector<float>(), before);
    EXPECT_EQ(memory.read(), before);
  }
}

TEST(Borrowed, ReleasesItsOwnerAfterItsLastUse) {
  Memory memory(4);
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watcher = owner;
  Tensor x = from_blob(memory.data(), {4}, default_device(), {.owner = std::move(owner)});
  x = x + 1;
  synchronize();
  EXPECT_FALSE(watcher.expired());
  eval(x);
  synchronize();
  EXPECT_TRUE(watcher.expired());
}

TEST(Borrowed, RefusesWhatItCannotDo) {
  Memory memory(8);
  float* data = memory.data();
  void* odd = reinterpret_cast<char*>(data) + 1;
  const Device device = default_device();
  const Tensor one = ones({});
  const std::vector<std::pair<std::function<void()>, const char*>> cases = {
      {[&] { (void)from_blob(odd, {1}, device); }, "give .dtype"},
      {[&] { (void)from_blob(odd, {1}, device, {.dtype = int16}); }, "not aligned for int16"},
      {[&] { (void)from_blob(data, {1}, device, {.dtype = int64}); }, "size is not that of int64"},
      {[&] { (void)from_blob<float>(nullptr, {1}, device); }, "null"},
      {[&] { (void)memory.blob({-1}); }, "negative extent"},
      {[&] { (void)memory.blob({2, 2}, 0, {1}); }, "do not match shape"},
      {[&] { (void)memory.blob({2}, 0, {INT64_MIN}); }, "more than 2^48"},
      {[&] { eval_into(from_blob<const float>(data, {1}, device), one); }, "read-only"},
      {[&] { eval_into(one, one); }, "not what from_blob"},
      {[&] { eval_into(memory.blob({4})(0), one); }, "not what from_blob"},
      {[&] { eval_into(memory.blob({4}, 0, {0}), one); }, "overlap"},
      {[&] { eval_into(memory.blob({2, 3}, 0, {2, 1}), one); }, "overlap"},
      {[&] { eval_into(memory.blob({4}), ones({3})); }, "[3]"},
      {[&] { (void)from_dlpack(nullptr); }, "null"},
  };
  for (const auto& [call, why] : cases)
    EXPECT_THAT(call, ThrowsMessage<ArgumentError>(HasSubstr(why)));
}

TEST(Dlpack, LendsMemoryThatNothingReuses) {
  Tensor x = arange(4096);
  DLManagedTensor* lent = to_dlpack(x);
  x = x + 1;
  eval(x);
  const Tensor back = from_dlpack(lent);
  EXPECT_TRUE(equal(back, arange(4096)));
  EXPECT_THAT([&] { eval_into(back, x); }, ThrowsMessage<ArgumentError>(HasSubstr("read-only")));
}

TEST(Dlpack, CallsTheDeleterOnceAndNotOnFailure) {
  Memory memory(8);
  int deleted = 0;
  DLManagedTensor* lent = to_dlpack(memory.blob({2, 2}, 1, {1, 4}));
  EXPECT_EQ(lent->dl_tensor.data, memory.data() + 1);
  DLManagedTensor theirs{lent->dl_tensor, &deleted,
                         [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
  theirs.dl_tensor.byte_offset = 1;
  EXPECT_THROW((void)from_dlpack(&theirs), ArgumentError);
  theirs.dl_tensor.byte_offset = 4;
  EXPECT_THAT(from_dlpack(&theirs).to_vector<int>(), ElementsAre(2, 6, 3, 7));
  theirs.dl_tensor.dtype.code = kDLComplex;
  EXPECT_THAT([&] { (void)from_dlpack(&theirs); },
              ThrowsMessage<ArgumentError>(HasSubstr("code 5")));
  synchronize();
  EXPECT_EQ(deleted, 1);
  lent->deleter(lent);
}

TEST(Dlpack, LendsNoNegativeStride) {
  Memory memory(8);
  DLManagedTensor* lent = to_dlpack(memory.blob({2, 2}, 7, {-4, -1}));
  EXPECT_THAT(std::vector(lent->dl_tensor.strides, lent->dl_tensor.strides + 2), ElementsAre(2, 1));
  EXPECT_THAT(from_dlpack(lent).to_vector<int>(), ElementsAre(7, 6, 3, 2));
}

TEST(Dlpack, LendsNoResultOfABadIndex) {
  const Tensor x = index_select(arange(3), 0, tensor({0, 9}));
  EXPECT_THAT([&] { to_dlpack(x); }, ThrowsMessage<IndexError>(HasSubstr("index 9")));
}

TEST(VersionedDlpack, SetsAndHonoursTheReadOnlyFlag) {
  Memory memory(4);
  DLManagedTensorVersioned* lent = to_dlpack_versioned(memory.blob({4}));
  EXPECT_EQ(lent->version.major, 1);
  EXPECT_EQ(lent->flags, DLPACK_FLAG_BITMASK_READ_ONLY);

  static int deleted = 0;
  static DLManagedTensorVersioned theirs;  // A GPU calls the deleter later.
  theirs = {
      {1, 7}, nullptr, [](DLManagedTensorVersioned*) { ++deleted; }, lent->flags, lent->dl_tensor};
  EXPECT_THAT([] { eval_into(from_dlpack(&theirs), ones({})); },
              ThrowsMessage<ArgumentError>(HasSubstr("read-only")));
  theirs.flags = 0;
  eval_into(from_dlpack(&theirs), from_dlpack(lent) * 2);
  EXPECT_THAT(memory.read(), ElementsAre(0, 2, 4, 6));
  theirs.version.major = 2;
  EXPECT_THAT([] { (void)from_dlpack(&theirs); },
              ThrowsMessage<ArgumentError>(HasSubstr("DLPack 2.7")));
  synchronize();
  EXPECT_EQ(deleted, 2);
}

}  // namespace
}  // namespace lazyfuse
