// On a GPU, a program that repeats runs as a CUDA graph. It must do what its first run would.
#include <gmock/gmock.h>

#include <thread>

#include "lazyfuse/lazyfuse.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Eight kernels, of which the first and the last depend on the arguments. It gives 6 * scale * row.
Tensor chain(const Tensor& row, int scale) {
  Tensor x = arange(50)(row) + zeros({64}, {.dtype = int64});
  for (int i = 0; i < 6; ++i) x = flip(cumsum(x * (arange(64) == 0), 0), 0);
  return sum(x) / 64 * 6 * scale;
}

TEST(Replays, FollowNewInputsNumbersAndBlocks) {
  std::vector<Tensor> results;
  for (int i = 0; i < 40; ++i) {
    eval(results.emplace_back(chain(tensor({i}), i + 1)));
    if (i % 7 == 0) empty_cache();
  }
  for (int i = 0; i < 40; ++i) EXPECT_EQ(results[i].item<int>(), 6 * (i + 1) * i);
}

TEST(Replays, ReportABadIndexOfTheirOwnRun) {
  for (int i = 0; i < 12; ++i) {
    const Tensor result = chain(tensor({i == 8 ? 60 : i}), 1);
    if (i == 8) {
      EXPECT_THAT([&] { (void)result.item<int>(); }, ThrowsMessage<IndexError>(HasSubstr("60")));
    } else {
      EXPECT_EQ(result.item<int>(), 6 * i);
    }
  }
}

TEST(Replays, ServeThreadsThatShareAProgram) {
  std::vector<std::jthread> threads(4);
  for (int own = 0; own < 4; ++own) {
    threads[own] = std::jthread([own] {
      for (int i = 0; i < 50; ++i) EXPECT_EQ(chain(tensor({i}), own).item<int>(), 6 * own * i);
    });
  }
}

}  // namespace
}  // namespace lazyfuse::testing
