// Random programs over every op, against the oracle, and random calls against their model.
#include <gmock/gmock.h>

#include <filesystem>

#include "codegen/compile.h"
#include "frontend/eval/capture.h"
#include "frontend/inspect/system.h"
#include "frontend/planning.h"
#include "ir/lf/lf.h"
#include "passes/pipeline.h"
#include "tests/random/calls.h"
#include "tests/random/program.h"
#include "tests/random/seeds.h"
#include "tests/support/check.h"
#include "tests/support/oracle.h"
#include "tests/support/rerun.h"
#include "tests/support/simulator.h"
#include "tests/support/targets.h"

namespace lazyfuse::testing {
namespace {

std::string as_lf(const std::vector<Tensor>& results) {
  const frontend::Capture capture = frontend::capture(results);
  return ir::to_lf({capture.graph, capture.scalars});
}

using Kind = RandomProgram::Kind;

ir::Target gpu_for(uint64_t seed) {
  Draw draw(seed);
  return ir::kNamedGpus[draw.between(0, std::ssize(ir::kNamedGpus) - 1)].target;
}

// Plans for every GPU with cuBLASLt. Compiles for one without it, and now and then for the
// CPU. Says whether the program is small enough for the oracle.
bool compile_large(const RandomProgram& program) {
  const ir::Graph graph = frontend::capture(program.record()).graph;
  for (ir::NamedGpu gpu : ir::kNamedGpus) {
    gpu.target.library = &willing_library();
    for (const ir::Launch& launch :
         frontend::plan_and_lower(graph, gpu.target, true).lowered.launches) {
      ir::verify(launch.kernel, gpu.target);
    }
  }
  expect_compiles(graph, gpu_for(program.seed),
                  program.seed % 5 == 0 ? Assemble::yes : Assemble::no);
  if (program.seed % 3 == 0) expect_compiles(graph, codegen::host_target());

  constexpr double kMostWork = 2e6;
  double work = 0;
  for (const ir::Value& value : graph.values) {
    work += static_cast<double>(value.numel()) *
            (value.op == ir::Op::matmul ? value.as<ir::Product>().span : 1);
  }
  return work <= kMostWork;
}

void check(RandomProgram program) {
  if (program.kind == Kind::large) {
    if (!compile_large(program)) return;
    program.setting.data = Data::small_integers;
  }
  const std::vector<Tensor> results = program.record();
  const std::string text = as_lf(results);
  EXPECT_EQ(ir::to_lf(ir::read_lf(text)), text);
  ir::Target gpu = gpu_for(program.seed);
  if (program.kind == Kind::short_axes) gpu.multiprocessors = 1;  // So that small tensors unroll.
  if (program.kind == Kind::stencils || program.kind == Kind::batches ||
      program.kind == Kind::reductions) {
    gpu = kTinyGpu;
  }
  expect_fused_equals_unfused(results, gpu);
  expect_correct(results);
}

std::string fault_of(const RandomProgram& program) {
  return shrunk_fault(program, check,
                      [](const RandomProgram& least) { return as_lf(least.record()); });
}

// Of each eight seeds, two are sequences of calls, one a chain of views and one a large program.
std::string fault_of_seed(uint64_t seed) {
  if (seed % 4 == 1) return fault_of_calls(seed);
  return fault_of(RandomProgram(seed, seed % 8 == 3   ? Kind::views
                                      : seed % 8 == 7 ? Kind::large
                                                      : Kind::ops));
}

// In parts, which the shards of a run share out.
constexpr int kParts = 4;

class RandomPrograms : public ::testing::TestWithParam<int> {
 protected:
  static void run_part() {
    const uint64_t count = program_count() / kParts;
    expect_no_faults(first_seed() + GetParam() * count, count, fault_of_seed);
  }
};

INSTANTIATE_TEST_SUITE_P(Part, RandomPrograms, ::testing::Range(0, kParts));

// The last part runs with every switch on, and the graphs that it dumps must read back.
TEST_P(RandomPrograms, GiveWhatTheOracleDoes) {
  const std::string dump = ::testing::TempDir() + "lazyfuse-random-" + std::to_string(getpid());
  if (GetParam() < kParts - 1 ||
      is_rerun_with({"LAZYFUSE_LOG=1", "LAZYFUSE_PROFILE=1", "LAZYFUSE_DUMP=" + dump})) {
    return run_part();
  }
  for (const auto& plan : std::filesystem::directory_iterator(dump)) {
    EXPECT_NO_THROW(ir::read_lf(inspect::read_file(plan.path() / "graph.lf")));
  }
  std::filesystem::remove_all(dump);
}

TEST_P(RandomPrograms, WithShortAxesGiveWhatTheOracleDoes) {
  const uint64_t count = program_count() / kParts / 4;
  expect_no_faults(first_seed() + GetParam() * count, count,
                   [](uint64_t seed) { return fault_of(RandomProgram(seed, Kind::short_axes)); });
}

TEST_P(RandomPrograms, WithReductionsOfViewsGiveWhatTheOracleDoes) {
  const uint64_t count = program_count() / kParts / 8;
  expect_no_faults(first_seed() + GetParam() * count, count,
                   [](uint64_t seed) { return fault_of(RandomProgram(seed, Kind::reductions)); });
}

// Only some of the programs are worth such a kernel.
void expect_no_faults_in(ir::KernelShape shape, Kind kind, uint64_t part, uint64_t count) {
  expect_no_faults(first_seed() + part * count, count, [&](uint64_t seed) -> std::string {
    constexpr uint64_t kTries = 100;
    for (uint64_t next = seed * kTries; next < (seed + 1) * kTries; ++next) {
      const RandomProgram program(next, kind);
      if (count_kernels(shape, program.record(), kTinyGpu) > 0) return fault_of(program);
    }
    return "no program has such a kernel";
  });
}

TEST_P(RandomPrograms, WithStencilsGiveWhatTheOracleDoes) {
  expect_no_faults_in(ir::KernelShape::stencil, Kind::stencils, GetParam(),
                      program_count() / kParts / 8);
}

TEST_P(RandomPrograms, WithBatchesGiveWhatTheOracleDoes) {
  expect_no_faults_in(ir::KernelShape::batch, Kind::batches, GetParam(),
                      program_count() / kParts / 16);
}

// The ways in which the planner and the kernel shapes treat large tensors.
std::set<std::string> ways_taken(const frontend::LoweredPlan& made) {
  std::set<std::string> ways;
  for (const ir::Value& value : made.plan.graph.values) {
    ways.insert(ir::name(value.op));
    if (value.op == ir::Op::scan && value.operands.size() > 1) ways.insert("split scan");
    if (value.op == ir::Op::matmul &&
        value.as<ir::Product>().span < made.plan.graph[value.operands[0]].shape[2])
      ways.insert("split product");
  }
  const std::map<ir::Code, const char*> telling{{ir::Code::prefetch, "column sums"},
                                                {ir::Code::async_copy, "row cache"},
                                                {ir::Code::await, "look-back"},
                                                {ir::Code::mma, "tensor cores"}};
  for (const ir::Launch& launch : made.lowered.launches) {
    for (const ir::Instruction& instruction : launch.kernel.body) {
      if (telling.contains(instruction.code)) ways.insert(telling.at(instruction.code));
      if (instruction.code == ir::Code::loop && instruction.type.dtype == int64)
        ways.insert("wide indices");
    }
  }
  return ways;
}

TEST(RandomProgramMaker, TakesEveryWayThroughThePlanner) {
  std::set<std::string> missing{"reduce_parts", "scatter_parts", "reduce_range", "merge",
                                "split scan",   "split product", "library_call", "column sums",
                                "row cache",    "look-back",     "tensor cores", "wide indices",
                                "assemble",     "distribute"};
  ir::Target gpu = kSimulatedGpu;
  for (uint64_t seed = 0; seed < 1000 && !missing.empty(); ++seed) {
    gpu.library = seed % 2 == 0 ? &willing_library() : nullptr;
    const ir::Graph graph = frontend::capture(RandomProgram(seed, Kind::large).record()).graph;
    for (const std::string& way : ways_taken(frontend::plan_and_lower(graph, gpu, true)))
      missing.erase(way);
  }
  EXPECT_THAT(missing, ::testing::IsEmpty());
}

TEST(RandomProgramMaker, GivesEachRewriteOfViewsSomethingToDo) {
  std::set<std::string> missing{"turn_flipped_scans", "reduce_in_order"};
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const ir::Graph graph = frontend::capture(RandomProgram(seed, Kind::reductions).record()).graph;
    std::string before;
    passes::make_plan(graph, kTinyGpu, true, [&](const char* pass, const ir::Plan& plan) {
      const std::string after = ir::to_string(plan.graph);
      if (std::exchange(before, after) != after) missing.erase(pass);
    });
  }
  EXPECT_THAT(missing, ::testing::IsEmpty());
}

TEST(RandomProgramMaker, UsesEveryOp) {
  std::set<std::string> used;
  for (uint64_t seed = 0; seed < 1000; ++seed) RandomProgram(seed).record(&used);
  for (const std::vector<RandomOp>& family : random_ops()) {
    for (const RandomOp& op : family) EXPECT_TRUE(used.contains(op.name)) << op.name;
  }
}

TEST(RandomProgramMaker, ShrinksToWhatIsNeeded) {
  const RandomProgram whole(3);
  ASSERT_GT(whole.steps.size(), 1);
  const uint64_t culprit = whole.steps[1].seed;
  const RandomProgram least = shrink(whole, [&](const RandomProgram& program) {
    return std::ranges::count(program.steps, culprit, &RandomProgram::Step::seed) > 0;
  });
  ASSERT_EQ(least.steps.size(), 1);
  EXPECT_EQ(least.steps[0].seed, culprit);
  EXPECT_EQ(least.gradients, 0);
}

}  // namespace
}  // namespace lazyfuse::testing
