// What a program sees when the driver or a GPU fails, and when there are two GPUs.
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "lazyfuse/lazyfuse.h"
#include "tests/runtime/cuda/fixture.h"
#include "tests/support/soak.h"

namespace lazyfuse {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

Tensor stored(int value, int gpu = 0) {
  return from_data(std::vector(4096, value), {64, 64}, {.device = Device::cuda(gpu)});
}

// It takes several kernels, temporaries, a counter, cleared memory and a check of indices.
std::vector<Tensor> work_on(const Tensor& x) {
  const Tensor running = cumsum(x, 1);
  return {sum(repeat(gather(running, 0, x), {8, 8})), scatter_add(running, 0, x, x)};
}

struct NoUsableGpu : fake::Fixture {
  static void expect_the_cpu(const std::string& cause, bool with_warning = true) {
    ::testing::internal::CaptureStderr();
    EXPECT_EQ(sum(arange(5)).item<int>(), 10);
    EXPECT_EQ(default_device(), Device::cpu());
    const std::string warning = "lazyfuse: cannot use cuda:0: " + cause + "; using the CPU\n";
    EXPECT_EQ(::testing::internal::GetCapturedStderr(), with_warning ? warning : "");
    EXPECT_THAT([] { (void)stored(1); }, ThrowsMessage<DeviceError>(HasSubstr(cause)));
  }
};

TEST_F(NoUsableGpu, UnderAnOldDriver) {
  machine.version = 11080;
  expect_the_cpu("NVIDIA's driver supports CUDA 11.8, and lazyfuse needs 12.0");
}

TEST_F(NoUsableGpu, UnderADriverThatDoesNotStart) {
  machine.init_result = CUDA_ERROR_SYSTEM_DRIVER_MISMATCH;
  expect_the_cpu("NVIDIA's driver reports NAME: meaning");
}

TEST_F(NoUsableGpu, WithAnOldOne) {
  machine.target.sm = 61;
  expect_the_cpu("its compute capability is 6.1, and lazyfuse needs 7.5");
}

TEST_F(NoUsableGpu, WhileAnotherProcessHasItInExclusiveMode) {
  machine.retain_result = CUDA_ERROR_DEVICE_UNAVAILABLE;
  expect_the_cpu("cuDevicePrimaryCtxRetain failed with NAME: meaning");
}

TEST_F(NoUsableGpu, WithNone) {
  machine.gpus = 0;
  expect_the_cpu("the driver sees no GPU", false);
}

struct Faults : fake::Fixture {
  void fail_once(CUresult failure, int calls_before) {
    machine.failure = failure;
    machine.calls_before_failure = calls_before;
    machine.fails_once = true;
  }

  // False if the evaluation ends before that call.
  bool survives_failure_of_call(int number, CUresult failure) {
    {
      const Tensor x = stored(3);
      const std::vector<Tensor> results = work_on(x);
      const auto kernels = std::ssize(explain(results).kernels);
      const int64_t bytes = stats().bytes_in_use;
      fail_once(failure, number);
      try {
        eval(results);
        // A call that lacks memory is made twice, and an event's failure shows later.
        const bool lacks_memory = failure == CUDA_ERROR_OUT_OF_MEMORY;
        EXPECT_THAT(
            machine.failed_call,
            ::testing::MatchesRegex(
                lacks_memory ? "|.*(cuMemAlloc|cuMemset|cuLibrary|cuModule|cuLaunch|cuEvent).*"
                             : "|.*cuEvent.*"));
      } catch (const Error& error) {
        const bool is_out_of_memory = dynamic_cast<const OutOfMemory*>(&error) != nullptr;
        EXPECT_EQ(is_out_of_memory, failure == CUDA_ERROR_OUT_OF_MEMORY);
        EXPECT_THAT(error.what(), HasSubstr("cuda:0"));
        synchronize();
        EXPECT_EQ(stats().bytes_in_use, bytes) << machine.failed_call;
        machine.launches = {};
        eval(results);
      }
      machine.failure = CUDA_SUCCESS;
      EXPECT_EQ(machine.launches[0], kernels);
      EXPECT_THAT(x.to_vector<int>(), Each(3));
    }
    synchronize();
    empty_cache();
    EXPECT_LE(machine.blocks.size(), 1) << "More than counters after " << machine.failed_call;
    return !machine.failed_call.empty();
  }

  // Some calls are made once in a process, so each failure gets a new one.
  void fail_each_call(CUresult failure) {
    constexpr int kPastTheEnd = 2;
    for (int number = 0;; ++number) {
      const pid_t child = fork();
      if (child == 0) {
        set_num_threads(1);
        const bool has_failed = survives_failure_of_call(number, failure);
        TearDown();
        _exit(HasFailure() ? 1 : has_failed ? 0 : kPastTheEnd);
      }
      int status = -1;
      waitpid(child, &status, 0);
      if (WIFEXITED(status) && WEXITSTATUS(status) == kPastTheEnd) {
        EXPECT_GE(number, 15);
        return;
      }
      ASSERT_EQ(status, 0) << "at call " << number;
    }
  }
};

TEST_F(Faults, OfAnyCallLeakNothingAndAllowAnotherTry) { fail_each_call(CUDA_ERROR_UNKNOWN); }

TEST_F(Faults, OfMemoryOnAStreamLeakNothingAndAllowAnotherTry) {
  const StreamScope scope(fake::new_stream("own"));
  fail_each_call(CUDA_ERROR_OUT_OF_MEMORY);
}

TEST_F(Faults, NeverApplyAnUpdateInPlaceTwice) {
  const auto two_launches = [](bool adds) {
    const Tensor updated = adds ? stored(1) + 1 : stored(1) * 2;
    return std::vector{updated, matmul(updated, updated)};
  };
  for (const bool adds : {true, false}) eval(two_launches(adds));

  std::vector<Tensor> untouched = two_launches(true);
  fail_once(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 0);
  EXPECT_THROW(eval(untouched), DeviceError);
  EXPECT_NO_THROW(eval(untouched));
  untouched.clear();  // Its memory is cached, so the next calls are launches.

  const std::vector<Tensor> overwritten = two_launches(false);
  fail_once(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, 1);
  EXPECT_THROW(eval(overwritten), DeviceError);
  EXPECT_THAT([&] { eval(overwritten[0] + 1); }, ThrowsMessage<DeviceError>(HasSubstr("was lost")));
}

TEST_F(Faults, OfAGraphLaunchNothingAndLoseNothing) {
  for (int number = 0; number < 12; ++number) {
    const Tensor updated = stored(1) + number;
    const std::vector results{updated, matmul(updated, updated)};
    machine.launches = {};
    // The first runs are plain. Then come the calls that build a graph, change it and launch it.
    if (number >= 3) {
      fail_once(CUDA_ERROR_UNKNOWN, 0);
      for (int call = 0; machine.launches[0] == 0; fail_once(CUDA_ERROR_UNKNOWN, ++call)) {
        try {
          eval(results);
        } catch (const DeviceError& error) {
          ASSERT_THAT(error.what(), HasSubstr("cuGraph"));
        }
      }
      machine.failure = CUDA_SUCCESS;
    }
    eval(results);
    EXPECT_EQ(machine.launches[0], 2);
  }
}

TEST_F(Faults, ThatStickAreReportedAsSuchAndSpareTheCpu) {
  const Tensor x = stored(1);
  machine.failure = CUDA_ERROR_ILLEGAL_ADDRESS;
  const auto says_so =
      ThrowsMessage<DeviceError>(AllOf(HasSubstr("cuda:0"), HasSubstr("unusable")));
  EXPECT_THAT([&] { eval(x + 1); }, says_so);
  EXPECT_THAT([&] { (void)x.to_vector<int>(); }, says_so);
  EXPECT_THAT(synchronize, says_so);
  EXPECT_EQ(sum(arange(5, {.device = Device::cpu()})).item<int>(), 10);
}

TEST_F(Faults, SpareTheDriverOnceItsOwnStaticsAreGone) {
  const auto exit_with_a_tensor = [] {
    static Tensor x;
    std::atexit([] {
      EXPECT_THAT([] { eval(x * x); }, ThrowsMessage<DeviceError>(HasSubstr("is exiting")));
      _exit(HasFailure() ? 1 : 0);
    });
    x = stored(1);
    std::exit(2);
  };
  EXPECT_EXIT(exit_with_a_tensor(), ::testing::ExitedWithCode(0), "");
}

using TwoGpus = fake::Fixture;

TEST_F(TwoGpus, ShareNoTensorKernelContextOrStream) {
  const Tensor second = stored(2, 1);
  eval(work_on(second));
  const int kernels = machine.launches[1];
  EXPECT_THAT(machine.retained, ElementsAre(0, 1));

  const Tensor first = stored(1, 0);
  EXPECT_THAT([&] { (void)(first + second); }, ThrowsMessage<ArgumentError>(HasSubstr("cuda:1")));
  for (const int gpu : {0, 1}) {
    const StreamScope scope(fake::new_stream("own", gpu));
    eval(work_on(first), work_on(second));
    EXPECT_THAT(first.to(Device::cuda(1)).to_vector<int>(), Each(1));
    EXPECT_THAT(second.to(Device::cuda(0)).to_vector<int>(), Each(2));
  }
  EXPECT_THAT(machine.launches, ElementsAre(2 * kernels, 3 * kernels));
  empty_cache();
}

using ShortLived = fake::Fixture;

TEST_F(ShortLived, StreamsAndThreadsLeaveLittleBehind) {
  const Tensor x = stored(1);
  testing::expect_bounded_memory(10'000, 1 << 20, [&](int /*step*/) {
    std::thread([&] {
      const StreamScope scope(fake::new_stream("brief"));
      eval(work_on(x));
    }).join();
    machine.orders.clear();
  });
  EXPECT_LT(machine.events, 10);
  EXPECT_LT(machine.blocks.size(), 20);
}

}  // namespace
}  // namespace lazyfuse
