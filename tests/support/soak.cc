#include "tests/support/soak.h"

#include <gtest/gtest.h>
#include <malloc.h>

#include <cstdlib>

#include "lazyfuse/runtime.h"

namespace lazyfuse::testing {
namespace {

struct Memory {
  Memory() {
    synchronize();
#if __GLIBC_PREREQ(2, 33)
    const auto all = mallinfo2();
#else
    const auto all = mallinfo();  // The conda environment's, which counts up to 2 GiB.
#endif
    heap = static_cast<int64_t>(all.uordblks) + static_cast<int64_t>(all.hblkhd);
    devices = stats().bytes_in_use + stats().bytes_cached;
  }

  int64_t heap;
  int64_t devices;
};

}  // namespace

bool is_long_run() { return std::getenv("LAZYFUSE_TEST_LONG") != nullptr; }

void expect_bounded_memory(int steps, int64_t bytes, const std::function<void(int)>& step) {
  if (!is_long_run()) steps /= 20;
  for (int i = 0; i < steps / 10; ++i) step(i);
  const Memory before;
  for (int i = steps / 10; i < steps; ++i) step(i);
  const Memory after;
  EXPECT_LE(after.heap - before.heap, bytes);
  EXPECT_LE(after.devices - before.devices, bytes);
  ::testing::Test::RecordProperty("heap_growth", std::to_string(after.heap - before.heap));
  ::testing::Test::RecordProperty("device_growth", std::to_string(after.devices - before.devices));
}

}  // namespace lazyfuse::testing
