#include "tests/support/targets.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <set>

#include "codegen/compile.h"
#include "frontend/eval/capture.h"
#include "frontend/inspect/explanation.h"
#include "frontend/inspect/system.h"
#include "frontend/planning.h"
#include "lazyfuse/error.h"
#include "runtime/cuda/gpu.h"

namespace lazyfuse::testing {
namespace {

// Ahead of the tests' globals, which may open the GPU.
[[gnu::constructor(101)]] void impersonate_chosen_gpu() {
  const char* name = std::getenv("LAZYFUSE_TEST_TARGET");
  if (name == nullptr) return;
  const std::string_view chosen = name;
  if (chosen == "eager") return runtime::impersonate_gpu(eager(inspect::named_target("sm_90")));
  runtime::impersonate_gpu(chosen == "tiny" ? kTinyGpu : inspect::named_target(name));
}

}  // namespace

ir::Library& willing_library() {
  static struct : ir::Library {
    bool has_kernel_for(const ir::LibraryCall& /*call*/) override { return true; }
  } library;
  return library;
}

int64_t count_kernels(ir::KernelShape shape, const std::vector<Tensor>& tensors,
                      const ir::Target& target) {
  const ir::Plan plan = frontend::verified_plan(frontend::capture(tensors).graph, target, true);
  return std::ranges::count(plan.groups, shape, &ir::Group::kernel_shape);
}

bool has_assembler() { return std::filesystem::exists(LAZYFUSE_PTXAS); }

bool assembles(const std::string& ptx, int sm) {
  const char* suffix = ptx.find(".target sm_90a") == std::string::npos ? "" : "a";
  try {
    inspect::run_program({LAZYFUSE_PTXAS, "-O0", "--warning-as-error",
                          absl::StrCat("-arch=sm_", sm, suffix), "/dev/stdin", "-o", "/dev/stdout"},
                         ptx);
    return true;
  } catch (const Error& error) {
    std::cerr << error.what() << "\n";
    return false;
  }
}

void expect_compiles(const ir::Graph& graph, const ir::Target& target, Assemble assemble) {
  std::set<std::string> seen;
  for (const ir::Launch& launch : frontend::plan_and_lower(graph, target, true).lowered.launches) {
    if (launch.kernel.calls_library || !seen.insert(ir::to_string(launch.kernel)).second) continue;
    const std::string code = codegen::compile(launch.kernel, target);
    EXPECT_THAT(code, ::testing::HasSubstr(launch.kernel.name));
    if (assemble == Assemble::yes && target.is_gpu() && has_assembler()) {
      EXPECT_TRUE(assembles(code, target.sm)) << launch.kernel.name << " for sm_" << target.sm;
    }
  }
}

}  // namespace lazyfuse::testing
