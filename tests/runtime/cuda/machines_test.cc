// Machines unlike the one that lazyfuse is developed on, and hosts that do more than call it.
#include "lazyfuse/lazyfuse.h"
#include "tests/runtime/cuda/fixture.h"

namespace lazyfuse {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr int64_t kMiB = 1 << 20;

Tensor stored(const Shape& shape) {
  const Tensor x = zeros(shape, {.device = Device::cuda()});
  eval(x);
  return x;
}

// Leaves the GPU with no free memory but what lies in lazyfuse's cache.
void fill_the_cache(int64_t bytes) {
  (void)stored({bytes / 4});
  fake::machine().memory = fake::machine().allocated();
}

struct WithCublaslt : fake::Fixture {
  void SetUp() override {
    Fixture::SetUp();
    unsetenv("LAZYFUSE_CUBLASLT");
  }

  fake::Cublaslt& library = fake::cublaslt();
};

TEST_F(WithCublaslt, AProductThatItRefusesGetsAGeneratedKernel) {
  constexpr int kArchMismatch = 8;
  constexpr int kNotSupported = 15;
  const Tensor square = stored({2048, 2048});
  library.refused_extent = 2048;
  for (const int status : {0, kArchMismatch, kNotSupported}) {
    library.heuristic_status = status;
    library.refused_extent += 64;
    library.products = 0;
    const Tensor updated = stored({library.refused_extent, 2048}) + 1;  // In place.
    EXPECT_NO_THROW(eval(updated, matmul(updated, square), matmul(square, square)));
    EXPECT_EQ(library.products, 1) << status;
  }
}

TEST_F(WithCublaslt, ItsHandleGetsTheMemoryInTheCache) {
  const Tensor square = stored({2048, 2048});
  fill_the_cache(64 * kMiB);
  library.handle_bytes = kMiB;
  eval(matmul(square, square));
  EXPECT_EQ(library.products, 1);
}

TEST_F(WithCublaslt, AStartThatFailedIsTriedAgainForTheNextPlan) {
  const Tensor square = stored({2048, 2048});
  library.handle_bytes = SIZE_MAX;
  eval(matmul(square, square));
  EXPECT_EQ(library.products, 0);
  library.handle_bytes = 0;
  eval(matmul(square, transpose(square)));
  EXPECT_EQ(library.products, 1);
}

using AFullGpu = fake::Fixture;

TEST_F(AFullGpu, LoadsAKernelIntoTheMemoryOfTheCache) {
  const Tensor x = stored({1000});
  fill_the_cache(64 * kMiB);
  machine.module_bytes = kMiB;
  EXPECT_NO_THROW(eval(x * x));
}

TEST_F(AFullGpu, TakesItsCountersFromTheMemoryOfTheCache) {
  const Tensor x = stored({1 << 20});
  fill_the_cache(64 * kMiB);
  EXPECT_NO_THROW(eval(sum(x)));
}

TEST_F(AFullGpu, ThatWouldPageHoldsNoMoreThanItsMemory) {
  machine.memory = 64 * kMiB;
  machine.pages = true;
  for (int64_t mebibytes = 8; mebibytes <= 32; mebibytes += 4) {
    (void)stored({mebibytes * kMiB / 4});
    EXPECT_LE(machine.allocated(), machine.memory);
  }
}

using TheOldestDriver = fake::Fixture;

TEST_F(TheOldestDriver, GetsKernelsWithFewParameters) {
  machine.version = 12000;
  const Tensor x = stored({1000});
  Tensor y = x;
  for (int step = 0; step < 1200; ++step) y = y * x + step;
  EXPECT_NO_THROW(eval(y));
}

using TheHost = fake::Fixture;

TEST_F(TheHost, KeepsItsCaptureValidThoughItHasNoStreamScope) {
  const Tensor x = stored({1000});
  eval(x + 1);
  machine.captured = fake::new_stream("blocking");
  machine.captured_blocks = true;
  const auto is_refused = ThrowsMessage<DeviceError>(HasSubstr("being captured"));
  EXPECT_THAT([&] { eval(x + 1); }, is_refused);
  EXPECT_THAT([&] { (void)x.to_vector<float>(); }, is_refused);
  EXPECT_THAT([] { (void)tensor({1, 2}); }, is_refused);
  EXPECT_THAT(synchronize, is_refused);
  EXPECT_THAT(empty_cache, is_refused);
  machine.captured_blocks = false;
  EXPECT_THAT(x.to_vector<float>(), Each(0));
}

TEST_F(TheHost, IsToldThatItHasResetTheGpu) {
  const Tensor x = stored({1000});
  eval(x + 1);
  ++machine.resets;
  machine.blocks.clear();
  const auto says_so = ThrowsMessage<DeviceError>(HasSubstr("cuda:0: it was reset"));
  EXPECT_THAT([&] { eval(x + 1); }, says_so);
  EXPECT_THAT([&] { (void)x.to_vector<float>(); }, says_so);
  EXPECT_THAT(empty_cache, says_so);
  EXPECT_EQ(sum(arange(5, {.device = Device::cpu()})).item<int>(), 10);
}

}  // namespace
}  // namespace lazyfuse
