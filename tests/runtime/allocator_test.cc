#include "runtime/allocator.h"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "lazyfuse/error.h"

namespace lazyfuse::runtime {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int64_t kMiB = 1 << 20;

// Hands out addresses with nothing behind them.
struct FakeMemory : Memory {
  Address reserve(int64_t bytes) override {
    if (bytes > capacity - reserved) return 0;
    ++calls;
    reserved += bytes;
    blocks[next += bytes + 64] = bytes;
    return next;
  }
  void release(Address address) override {
    reserved -= blocks.at(address);
    blocks.erase(address);
  }

  int64_t capacity = int64_t{1} << 40;
  int64_t reserved = 0;
  int calls = 0;
  Address next = 0;
  std::map<Address, int64_t> blocks;
};

struct Allocators : ::testing::Test {
  FakeMemory memory;
  Allocator allocator{Device::cpu(), memory};
};

TEST_F(Allocators, ReuseAFreedBlockForANearbySizeOnItsOwnStreamOnly) {
  const Address first = allocator.allocate(1000)->address();
  EXPECT_EQ(allocator.allocate(990)->address(), first);
  EXPECT_NE(allocator.allocate(1000, /*stream=*/7)->address(), first);
  EXPECT_NE(allocator.allocate(5000)->address(), first);
  EXPECT_EQ(memory.calls, 3);
}

TEST_F(Allocators, GiveAnEmptyBufferNoMemory) {
  EXPECT_EQ(allocator.allocate(0)->address(), 0);
  EXPECT_EQ(memory.calls, 0);
}

TEST_F(Allocators, KeepTheirBooksAndNeverLendABlockTwice) {
  std::mt19937 random(1);
  std::vector<std::shared_ptr<Buffer>> live(20);
  for (int i = 0; i < 2000; ++i) {
    const auto bytes = static_cast<int64_t>(1 + (random() >> (random() % 32)));
    const std::shared_ptr<Buffer> buffer = allocator.allocate(bytes, random() % 2);
    for (const auto& other : live) ASSERT_TRUE(!other || other->address() != buffer->address());
    ASSERT_GE(memory.blocks.at(buffer->address()), bytes);
    ASSERT_LE(memory.blocks.at(buffer->address()), bytes + bytes / 8 + 256);
    live[random() % live.size()] = buffer;
    ASSERT_EQ(allocator.usage().in_use + allocator.usage().cached, memory.reserved);
  }
  live.clear();
  EXPECT_EQ(allocator.usage().in_use, 0);
  allocator.empty_cache();
  EXPECT_EQ(memory.reserved, 0);
}

TEST_F(Allocators, RememberThePeakUntilItIsReset) {
  const auto kept = allocator.allocate(1024);
  allocator.allocate(4096);
  EXPECT_EQ(allocator.usage().peak, 5120);
  allocator.reset_peak();
  EXPECT_EQ(allocator.usage().peak, 1024);
}

TEST_F(Allocators, ReclaimEveryStreamBeforeTheyFail) {
  memory.capacity = 4 * kMiB;
  allocator.allocate(2 * kMiB, 1);
  allocator.allocate(2 * kMiB, 2);
  const auto kept = allocator.allocate(3 * kMiB);
  EXPECT_THAT([&] { allocator.allocate(2 * kMiB); },
              ThrowsMessage<OutOfMemory>(
                  AllOf(HasSubstr("on cpu"), HasSubstr("2097152 bytes with 3145728 in use"))));
  EXPECT_THROW(allocator.allocate(INT64_MAX), OutOfMemory);
}

TEST_F(Allocators, CountCachedBytesAgainstTheLimit) {
  allocator.set_limit(4 * kMiB);
  allocator.allocate(3 * kMiB);
  auto kept = allocator.allocate(2 * kMiB);
  EXPECT_EQ(memory.reserved, 2 * kMiB);
  EXPECT_THAT([&] { allocator.allocate(3 * kMiB); },
              ThrowsMessage<OutOfMemory>(HasSubstr("limit of 4194304")));

  allocator.set_limit(kMiB);
  kept.reset();
  EXPECT_THROW(allocator.allocate(2 * kMiB), OutOfMemory);
  EXPECT_EQ(memory.reserved, 0);
}

TEST_F(Allocators, KeepTheCacheBoundedWhileSizesDrift) {
  for (int64_t bytes = kMiB; bytes <= 4096 * kMiB; bytes += kMiB) {
    allocator.allocate(bytes);
    ASSERT_LE(memory.reserved, 6 * bytes + 256 * kMiB);
  }
}

}  // namespace
}  // namespace lazyfuse::runtime
