#include <gmock/gmock.h>
#include <xmmintrin.h>

#include <bit>
#include <thread>

#include "lazyfuse/lazyfuse.h"
#include "runtime/threads.h"

namespace lazyfuse {
namespace {

using ::testing::AllOf;
using ::testing::AnyOf;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int64_t kMiB = 1 << 20;

TEST(Settings, AMissingGpuThrowsAndSaysWhy) {
  const Device before = default_device();
  const Device missing = Device::cuda(cuda_device_count());
  const auto says_why = ThrowsMessage<DeviceError>(
      AllOf(HasSubstr("cannot use cuda:" + std::to_string(missing.index())),
            AnyOf(HasSubstr("driver"), HasSubstr("the last GPU"))));
  EXPECT_THAT([&] { set_default_device(missing); }, says_why);
  EXPECT_THAT([&] { const DeviceScope scope(missing); }, says_why);
  EXPECT_THAT([&] { return zeros({2}, {.device = missing}); }, says_why);
  EXPECT_THAT([&] { return ones({2}).to(missing); }, says_why);
  EXPECT_THAT([&] { set_memory_limit(missing, 1); }, says_why);
  EXPECT_EQ(default_device(), before);
}

TEST(Settings, BadNumbersThrow) {
  EXPECT_THROW(Device::cuda(-1), ArgumentError);
  EXPECT_THROW(set_num_threads(0), ArgumentError);
  EXPECT_THROW(set_memory_limit(Device::cpu(), -1), ArgumentError);
}

TEST(Settings, DeviceScopesNestAndBelongToTheirThread) {
  if (cuda_device_count() == 0) GTEST_SKIP() << "there is only one device";
  const Device before = default_device();
  set_default_device(Device::cuda());
  {
    const DeviceScope outer(Device::cpu());
    {
      const DeviceScope inner(Device::cuda());
      EXPECT_EQ(ones({1}).device(), Device::cuda());
    }
    EXPECT_EQ(ones({1}).device(), Device::cpu());
    std::thread([] { EXPECT_EQ(default_device(), Device::cuda()); }).join();
  }
  EXPECT_EQ(default_device(), Device::cuda());
  set_default_device(before);
}

TEST(Settings, StatsFollowATensorsLife) {
  empty_cache();
  reset_peak_bytes();
  const Stats before = stats(default_device());
  Tensor x = arange(kMiB / 8) + 1;
  EXPECT_EQ(stats(default_device()).bytes_in_use, before.bytes_in_use);

  eval(x);
  EXPECT_EQ(stats(default_device()).kernels_launched, before.kernels_launched + 1);
  EXPECT_EQ(stats(default_device()).bytes_in_use, before.bytes_in_use + kMiB);

  x = {};
  const Stats after = stats(default_device());
  EXPECT_EQ(after.bytes_in_use, before.bytes_in_use);
  EXPECT_EQ(after.peak_bytes, before.bytes_in_use + kMiB);
  EXPECT_EQ(after.bytes_cached, kMiB);
  EXPECT_EQ(stats().bytes_cached, kMiB);
  empty_cache();
  EXPECT_EQ(stats().bytes_cached, 0);
}

TEST(Settings, RunningOutOfMemoryLeavesEveryTensorValid) {
  const Tensor x = arange(kMiB / 8);
  const Tensor total = sum(x);
  const Tensor a = x + total;
  const Tensor b = x - total;
  set_memory_limit(default_device(), 0);
  EXPECT_THROW(eval(a), OutOfMemory);  // This frees what the streams of earlier tests still held.
  const int64_t in_use = stats(default_device()).bytes_in_use;

  set_memory_limit(default_device(), in_use + kMiB + kMiB / 2);
  EXPECT_THAT([&] { eval(a, b); }, ThrowsMessage<OutOfMemory>(HasSubstr("limit")));
  EXPECT_EQ(stats(default_device()).bytes_in_use, in_use);
  set_memory_limit(default_device(), INT64_MAX);

  const int64_t expected = x.numel() * (x.numel() - 1) / 2;
  EXPECT_THAT((a - b).to_vector<int64_t>(), Each(2 * expected));
}

TEST(Settings, ATensorLargerThanTheDeviceThrows) {
  EXPECT_THROW(eval(zeros({int64_t{1} << 45}, {.dtype = int64}) + 1), OutOfMemory);
}

TEST(Settings, TheNumberOfThreadsChangesNoBit) {
  const int threads = runtime::thread_count();
  if (threads == 1) GTEST_SKIP() << "there is only one core";
  const DeviceScope cpu(Device::cpu());
  const Tensor x = randn({1500, 1001});
  eval(x);
  const auto sums_with = [&](int count) {
    set_num_threads(count);
    EXPECT_EQ(runtime::thread_count(), count);
    return cat({reshape(sum(x), {1}), sum(x, 0), sum(x, 1)}).to_vector<float>();
  };
  const std::vector<float> alone = sums_with(1);
  EXPECT_EQ(sums_with(2), alone);
  EXPECT_EQ(sums_with(threads), alone);
}

TEST(Settings, KernelsIgnoreAndKeepTheHostsFloatMode) {
  const DeviceScope cpu(Device::cpu());
  for (const int64_t size : {10, 1 << 20}) {
    const Tensor x = from_data(std::vector(size, std::bit_cast<float>(5)), {size});
    const Tensor half = bitcast(x * 0.5, int32);

    const unsigned standard = _mm_getcsr();
    const unsigned odd = standard | _MM_FLUSH_ZERO_ON | _MM_ROUND_UP | 0x40;  // Denormals are 0.
    _mm_setcsr(odd);
    eval(half);
    const unsigned afterwards = _mm_getcsr();
    _mm_setcsr(standard);

    EXPECT_EQ(afterwards & ~_MM_EXCEPT_MASK, odd & ~_MM_EXCEPT_MASK);
    EXPECT_EQ(half.to_vector<int>(), std::vector(size, 2));
  }
}

}  // namespace
}  // namespace lazyfuse
