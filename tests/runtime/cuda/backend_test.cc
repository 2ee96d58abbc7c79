// What the GPU backend tells the driver.
#include <thread>

#include "lazyfuse/lazyfuse.h"
#include "runtime/cuda/gpu.h"
#include "runtime/turn.h"
#include "tests/runtime/cuda/fixture.h"

namespace lazyfuse::runtime {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

CUstream_st* const kA = fake::new_stream("a");
CUstream_st* const kB = fake::new_stream("b");
CUstream_st* const kOfAnotherGpu = fake::new_stream("elsewhere", 1);

struct FakeGpu : fake::Fixture {
  ir::Kernel kernel{.name = "kernel",
                    .threads = 128,
                    .arrays = {{.space = ir::Space::shared, .dtype = float32, .size = 16384}},
                    .parameters = {},
                    .body = {}};
};

TEST_F(FakeGpu, IsDescribedByItsTarget) {
  for (const int capability : {75, 86, 90, 120}) {
    machine.target.sm = capability;
    EXPECT_EQ(open_gpu(0)->gpu_target(), (ir::Target{.sm = capability,
                                                     .shared_bytes = 99999,
                                                     .multiprocessors = 46,
                                                     .resident_threads = 1536,
                                                     .float64_slowdown = 64}));
  }
  machine.target.sm = 61;
  EXPECT_THAT([&] { open_gpu(1); },
              ThrowsMessage<DeviceError>(HasSubstr("cuda:1: its compute capability is 6.1")));
}

TEST_F(FakeGpu, WorksInThePrimaryContextOnceNeededAndRestoresTheHosts) {
  const auto gpu = open_gpu(0);
  gpu->synchronize();
  gpu->allocator.empty_cache();
  EXPECT_EQ(machine.retained[0], 0);

  int data = 0;
  const Address address = gpu->allocator.allocate(4)->address();
  gpu->upload(address, &data, 4);
  gpu->download(&data, address, 4);
  gpu->copy(address, address, 4);
  std::vector<uint64_t> words = {uint64_t{1} << 40, 7};
  gpu->launch(gpu->load(kernel, ".entry .param .u64 .param .u32"), {.blocks = 5}, words);
  gpu->allocator.empty_cache();

  EXPECT_THAT(machine.launched, ElementsAre(5, 128, 65536, words[0], 7));
  EXPECT_EQ(machine.retained[0], 1);
}

TEST_F(FakeGpu, ReportsFailuresAndRecovers) {
  const auto gpu = open_gpu(0);
  machine.failure = CUDA_ERROR_OUT_OF_MEMORY;
  EXPECT_THROW(gpu->counter(), OutOfMemory);
  machine.failure = CUDA_SUCCESS;
  EXPECT_NE(gpu->counter(), 0);

  EXPECT_THAT([&] { gpu->allocator.allocate(2'000'000'000); },
              ThrowsMessage<OutOfMemory>(HasSubstr("cuda:0: cannot allocate 2000000000 bytes")));
  machine.failure = CUDA_ERROR_INVALID_PTX;
  EXPECT_THAT([&] { gpu->load(kernel, ""); },
              ThrowsMessage<DeviceError>(
                  AllOf(HasSubstr("cuLibraryLoadData"), HasSubstr("NAME: meaning\nthe log"))));
}

struct FakeStreams : FakeGpu {
  FakeStreams() {
    Turn::start_tracking();
    machine.busy = true;
  }

  // An evaluation in a scope, which reads a buffer if one is given.
  std::shared_ptr<Buffer> work(CUstream stream, const std::shared_ptr<Buffer>& input = nullptr) {
    const StreamScope scope(stream);
    Turn turn(*gpu);
    if (input) turn.use(input);
    gpu->copy(1, 1, 1);
    return gpu->allocator.allocate(100, turn.stream());
  }

  const std::unique_ptr<Backend> gpu = open_gpu(0);
};

TEST_F(FakeStreams, GetWorkFromTheInnermostScopeOfTheirThreadAndGpu) {
  const StreamScope outer(kA);
  work(kB);
  work(nullptr);
  work(kOfAnotherGpu);
  std::thread([&] { work(kOfAnotherGpu); }).join();
  EXPECT_THAT(machine.orders, ElementsAre("b: copy", "default: copy", "a: copy", "default: copy"));
}

TEST_F(FakeStreams, WaitOnceForAnothersBufferAndKeepItUntilTheyAreDone) {
  std::shared_ptr<Buffer> made = work(kA);
  const Address address = made->address();
  work(kB, made);
  work(nullptr, made);
  work(nullptr, made);
  EXPECT_THAT(machine.orders, ElementsAre("a: copy", "b: follow a", "b: copy", "default: follow a",
                                          "default: copy", "default: copy"));
  made.reset();
  const auto other = work(kA);
  EXPECT_NE(other->address(), address);
  machine.busy = false;
  EXPECT_EQ(work(kA)->address(), address);
}

TEST_F(FakeStreams, ShareCountersAndBlocksOnlyOnceIdle) {
  const auto counter_of = [&](CUstream stream) {
    const StreamScope scope(stream);
    const Turn turn(*gpu);
    return gpu->counter();
  };
  const Address first = counter_of(kA);
  const Address block = work(kA)->address();
  EXPECT_NE(counter_of(nullptr), first);
  EXPECT_NE(work(kB)->address(), block);
  machine.busy = false;
  EXPECT_EQ(counter_of(fake::new_stream("c")), first);
  EXPECT_THAT(machine.orders,
              ElementsAre("a: clear", "a: follow a", "a: copy", "default: clear", "b: copy"));
}

TEST_F(FakeStreams, ReleaseAnOwnerAndReclaimMemoryAfterTheirKernels) {
  auto owner = std::make_shared<int>();
  work(kA, gpu->allocator.borrow(64, {.owner = owner}));
  work(kB, work(kA));
  EXPECT_EQ(owner.use_count(), 2);
  gpu->allocator.set_limit(256);
  EXPECT_NO_THROW(gpu->allocator.allocate(256));
  EXPECT_EQ(owner.use_count(), 1);
}

TEST_F(FakeStreams, SynchronizeOnlyWithTheirOwnThread) {
  work(kA);
  std::thread([&] { work(kB); }).join();
  gpu->synchronize();
  EXPECT_THAT(machine.orders, ElementsAre("a: copy", "b: copy", "a: finish"));
}

TEST_F(FakeStreams, AreLeftAloneWhileCaptured) {
  machine.captured = kA;
  EXPECT_THAT([&] { work(kA); }, ThrowsMessage<DeviceError>(HasSubstr("being captured")));
  work(kB);
  EXPECT_THAT(machine.orders, ElementsAre("b: copy"));
}

}  // namespace
}  // namespace lazyfuse::runtime
