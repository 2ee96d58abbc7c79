// The ends of a process, and its limits. Each test runs in a process of its own.
#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

using ::testing::ExitedWithCode;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

struct Process : ::testing::Test {
  Process() { GTEST_FLAG_SET(death_test_style, "threadsafe"); }

  [[noreturn]] static void finish() { std::exit(HasFailure() ? 1 : 0); }
};

// Large enough for threads, and it checks indices.
Tensor reversed_sum(int64_t count) {
  return sum(gather(arange(count) * 2, 0, count - 1 - arange(count)));
}

struct ComputesWhenDestroyed {
  ~ComputesWhenDestroyed() {
    try {
      std::cerr << "at exit: " << (pending + stored).item<int64_t>();
    } catch (const std::exception& error) {
      std::cerr << "at exit: " << error.what();
    }
  }

  Tensor pending;
  Tensor stored;
};

void leave_tensors_behind() {
  static ComputesWhenDestroyed late;  // Made before all that lazyfuse makes, so destroyed after.
  late.stored = reversed_sum(100'000);
  eval(late.stored);
  late.pending = late.stored / late.stored;
  thread_local const Tensor own = late.stored + 1;
}

TEST_F(Process, EndsCleanlyWithTensorsInStaticStorage) {
  const char* outcome =
      default_device().is_cuda() ? "at exit: .*this process is exiting" : "at exit: 9999900001";
  EXPECT_EXIT((leave_tensors_behind(), finish()), ExitedWithCode(0), outcome);
}

void compute_across_a_fork() {
  set_default_device(Device::cpu());
  const Tensor before = reversed_sum(1 << 20);
  const auto expected = before.item<int64_t>();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    EXPECT_EQ(reversed_sum(1 << 20).item<int64_t>(), expected);
    EXPECT_EQ(amax(cumsum(arange(1 << 20), 0) * 2).item<int64_t>(), expected);  // New kernels.
    std::exit(::testing::Test::HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(reversed_sum(1 << 20).item<int64_t>(), expected);
}

TEST_F(Process, UsesTheCpuOnBothSidesOfAFork) {
  EXPECT_EXIT((compute_across_a_fork(), finish()), ExitedWithCode(0), "");
}

// Allows what the process has now and 256 MiB more, and 20 seconds of a processor.
void cap_memory_and_time() {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * getpagesize() + (256 << 20);
  const rlimit memory{bytes, bytes};
  const rlimit time{20, 20};
  EXPECT_EQ(setrlimit(RLIMIT_AS, &memory), 0);
  EXPECT_EQ(setrlimit(RLIMIT_CPU, &time), 0);
}

void pass_each_limit() {
  set_default_device(Device::cpu());
  const std::filesystem::path path =
      ::testing::TempDir() + "lazyfuse-limits-" + std::to_string(getpid());
  const auto file = [&](const std::string& start, int64_t size) {
    std::ofstream(path, std::ios::binary) << start;
    std::filesystem::resize_file(path, size);
  };
  const auto length = [](int64_t value, int bytes) {
    return std::string(reinterpret_cast<const char*>(&value), bytes);
  };
  const auto is_refused = [](const char* cause) { return ThrowsMessage<Error>(HasSubstr(cause)); };
  cap_memory_and_time();

  EXPECT_THAT([] { (void)zeros(std::vector<int64_t>(33, 1)); }, is_refused("32"));
  EXPECT_THAT([] { (void)zeros({1 << 24, (1 << 24) + 1}); }, is_refused("2^48"));
  EXPECT_THAT([] { (void)zeros({INT64_MAX, INT64_MAX}); }, is_refused("2^48"));
  EXPECT_THAT([] { eval(zeros({1 << 24, 1 << 24})); }, is_refused("out of memory"));

  file(std::string("\x93NUMPY\2\0", 8) + length(1 << 30, 4), int64_t{1} << 31);
  EXPECT_THAT([&] { (void)load_npy(path); }, is_refused("the limit is 1 MiB"));
  file(length(1 << 30, 8) + "{", int64_t{1} << 31);
  EXPECT_THAT([&] { (void)load_safetensors(path); }, is_refused("the limit is 100 MB"));
  file(length(20 << 20, 8) + "{\"a\":" + std::string(19 << 20, '['), 21 << 20);
  EXPECT_THAT([&] { (void)load_safetensors(path); }, is_refused("16 levels"));
  std::filesystem::remove(path);
}

TEST_F(Process, RefusesWhatIsPastALimitWithLittleMemoryAndTime) {
  EXPECT_EXIT((pass_each_limit(), finish()), ExitedWithCode(0), "");
}

}  // namespace
}  // namespace lazyfuse::testing
