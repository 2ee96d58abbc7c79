// What the host program has chosen for its threads is not lazyfuse's to assume.
#include <gmock/gmock.h>
#include <oneapi/tbb/global_control.h>
#include <pthread.h>
#include <xmmintrin.h>

#include <cfenv>
#include <filesystem>
#include <sstream>

#include "tests/support/expect.h"
#include "tests/support/rerun.h"

namespace lazyfuse::testing {
namespace {

// Numbers that the host converts or computes on their way into a graph, or out of it.
std::string numbers_through_the_host() {
  Tensor w = ones({1});
  AdamW({.lr = 0.3}).step(w, ones({1}) * 0.7);
  std::ostringstream text;
  text << ones({1}) * 0.7 << arange(0.0, 6.0, 0.6) << ones({1}) * 1e300 << w << linspace(0, 1, 7)
       << tensor({0.7, 1e-40}) << tensor({0.7}, {.dtype = bfloat16}) << softplus(ones({1}), 0.3)
       << smooth_l1_loss(ones({1}), zeros({1}), {.beta = 0}) << mean(zeros({0}))
       << from_data(std::vector{0.7, 1e300}, {2}, {.dtype = float16})
       << tensor(tensor({0.7, 1e300}, {.dtype = float64}).to_vector<float>()[0]);
  const Report report = explain({exp(ones({3})) * 0.7, sum(zeros({0}))}, {.target = "sm_90"});
  return text.str() + report.text() + report.dot() + report.html() + report.ptx();
}

TEST(Host, ItsFloatModeChangesNoResult) {
  const std::string expected = numbers_through_the_host();
  ASSERT_THAT(
      expected,
      ::testing::StartsWith(
          "[0.7] float32[1][0, 0.6, 1.2, 1.8, 2.4, 3, 3.6, 4.2, 4.8, 5.4] float32[10][inf]"));
  const std::vector<std::function<void()>> modes{
      [] { std::fesetround(FE_UPWARD); }, [] { std::fesetround(FE_TOWARDZERO); },
      [] { _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | 0x40); },  // Denormals are 0 too.
      [] { feenableexcept(FE_OVERFLOW | FE_DIVBYZERO | FE_INVALID); }};
  const auto mode = [] {
    return std::tuple(std::fegetround(), fegetexcept(), _mm_getcsr() & ~_MM_EXCEPT_MASK);
  };
  for (const auto& choose : modes) {
    std::feclearexcept(FE_ALL_EXCEPT);
    choose();
    const auto chosen = mode();
    const std::string actual = numbers_through_the_host();
    const auto afterwards = mode();
    std::fesetenv(FE_DFL_ENV);
    EXPECT_TRUE(actual == expected) << actual.substr(0, 400);
    EXPECT_EQ(afterwards, chosen);
  }
}

void run_with_stack(size_t bytes, std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, bytes);
  const auto start = [](void* given) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(given))());
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

TEST(Host, ItsThreadMayHaveASmallStack) {
  if (!is_rerun_with()) return;  // So that the thread also starts the library.
  run_with_stack(256 << 10, [] {
    Tensor x = zeros({100});
    for (int i = 0; i < 1500; ++i) x = x + 1;
    const Report report = explain({x}, {.target = "sm_90"});
    EXPECT_FALSE((report.text() + report.dot() + report.ptx() + report.llvm_ir()).empty());
    EXPECT_EQ(x(0).item<int>(), 1500);

    // On the CPU, these keep a row, bins, keys and tiles on the stack.
    const Tensor rows = noise({8, 20000});
    const Tensor bins = arange(1 << 18, {.dtype = int32}) & 63;
    EXPECT_NEAR(sum(softmax(rows)).item<double>(), 8, 1e-4);
    EXPECT_EQ(scatter_add(zeros({64}, {.dtype = int32}), 0, bins, 1)(5).item<int>(), 4096);
    EXPECT_TRUE(equal(sort(rows).values(Slice{}, -1), amax(rows, 1)));
    EXPECT_EQ(matmul(ones({300, 300}), ones({300, 300})).to_vector<int>()[0], 300);

    const std::string path = ::testing::TempDir() + "lazyfuse-stack-" + std::to_string(getpid());
    save_safetensors(path, {{"rows", rows}});
    EXPECT_TRUE(equal(load_safetensors(path).at("rows"), rows));
    std::filesystem::remove(path);
  });
}

TEST(Host, MayFinaliseTbbOnceLazyfuseHasOneThread) {
  if (!is_rerun_with({"LAZYFUSE_DEVICE=cpu"})) return;
  tbb::task_scheduler_handle scheduler{tbb::attach{}};
  const auto compute = [] { return sum(arange(1 << 20) & 1).item<int>(); };
  EXPECT_EQ(compute(), 1 << 19);
  set_num_threads(1);
  EXPECT_TRUE(tbb::finalize(scheduler, std::nothrow));
  EXPECT_EQ(compute(), 1 << 19);
}

TEST(Host, ItsMemoryRunsOutAsADevicesDoes) {
  EXPECT_THROW((void)zeros({int64_t{1} << 48}).to_vector<float>(), OutOfMemory);
#ifndef __SANITIZE_ADDRESS__  // Under ASan, a `new` that fails ends the process.
  float one = 1;
  const Tensor repeated = from_blob(&one, {int64_t{1} << 48}, Device::cpu(), {.strides = {0}});
  EXPECT_THROW((void)repeated.to_vector<float>(), OutOfMemory);
#endif
}

}  // namespace
}  // namespace lazyfuse::testing
