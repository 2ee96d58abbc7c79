// Products on tensor cores, and those that go to cuBLASLt.
#include <gmock/gmock.h>

#include <limits>

#include "codegen/lower.h"
#include "frontend/eval/capture.h"
#include "frontend/inspect/explanation.h"
#include "frontend/planning.h"
#include "ir/plan/library_product.h"
#include "passes/pipeline.h"
#include "passes/rewrites/library_products.h"
#include "runtime/backend.h"
#include "runtime/cuda/cublaslt_api.h"
#include "tests/support/check.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"
#include "tests/support/snapshot.h"
#include "tests/support/targets.h"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>
#endif

namespace lazyfuse::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// Whole numbers, whose sums are exact in any order. Integers take their whole range.
Tensor numbers(const Shape& shape, DType dtype) {
  return choices(shape, ir::is_float(dtype) ? 10 : 256, dtype);
}

Tensor matrix(int64_t rows, int64_t columns, DType dtype, bool by_rows) {
  return by_rows ? numbers({rows, columns}, dtype) : transpose(numbers({columns, rows}, dtype));
}

// Not rounded to the factors' dtype, so that every bit of the sums shows.
Tensor wide_product(const Tensor& a, const Tensor& b) {
  const DType wide = ir::is_float(a.dtype()) ? float32 : int32;
  return matmul(a.to(wide), b.to(wide));
}

std::string ptx(const Tensor& tensor, const char* target = "sm_90") {
  return explain({tensor}, {.target = target}).ptx();
}

// Against the plain kernel, for sizes that the oracle is too slow for.
void expect_exact(const Tensor& a, const Tensor& b) {
  const Tensors wide{a.to(int32), b.to(int32)};
  eval(wide);
  const Tensor expected = matmul(wide[0], wide[1]);
  eval(expected);
  for (const Tensor& actual : {matmul(a, b), wide_product(a, b)}) {
    eval(actual);
    EXPECT_TRUE(equal(actual, expected.to(actual.dtype()))) << actual.dtype();
  }
}

TEST(TensorCores, EveryDtypeAndLayout) {
  // Whole vectors, and then ragged edges.
  for (const auto& [dtype, size] : {std::pair{bfloat16, Shape{40, 72, 48}},
                                    {float16, Shape{35, 21, 38}},
                                    {int8, Shape{48, 80, 48}},
                                    {uint8, Shape{35, 21, 36}}}) {
    for (const bool by_rows : {true, false}) {
      SCOPED_TRACE(::testing::Message() << dtype << (by_rows ? " by rows" : " by columns"));
      expect_correct({wide_product(matrix(size[0], size[1], dtype, by_rows),
                                   matrix(size[1], size[2], dtype, by_rows))});
    }
  }
}

TEST(TensorCores, TheLargestTiles) {
  if (!default_device().is_cuda()) GTEST_SKIP() << "A simulator is too slow for so many blocks.";
  for (const auto& [dtype, size] : {std::pair{bfloat16, Shape{3088, 1040, 4112}},
                                    {int8, Shape{3088, 1040, 4112}},
                                    {float16, Shape{1501, 99, 1538}},
                                    {uint8, Shape{1552, 208, 1552}}}) {
    for (const bool by_rows : {true, false}) {
      SCOPED_TRACE(::testing::Message() << dtype << (by_rows ? " by rows" : " by columns"));
      expect_exact(matrix(size[0], size[1], dtype, by_rows),
                   matrix(size[1], size[2], dtype, by_rows));
    }
  }
}

// The rows and columns of the tile in which warp groups compute a product, or 0 if they do not.
std::pair<int, int> group_tile(const Tensor& product, const ir::Target& target) {
  const auto made = frontend::plan_and_lower(frontend::capture({product}).graph, target, true);
  for (const ir::Launch& launch : made.lowered.launches) {
    const ir::Kernel& kernel = launch.kernel;
    const auto found = std::ranges::find(kernel.body, ir::Code::group_mma, &ir::Instruction::code);
    if (found != kernel.body.end()) return {kernel.threads / 2, 8 * ir::count_sums(kernel, *found)};
  }
  return {};
}

TEST(TensorCores, EveryTileOfWarpGroups) {
  ir::Target small = kSimulatedGpu;
  small.multiprocessors = 1;
  bool by_rows = false;
  for (const auto& [size, tile] : {std::pair{Shape{120, 712, 248}, std::pair{128, 256}},
                                   {{120, 1096, 184}, {128, 192}},
                                   {{104, 200, 120}, {128, 128}},
                                   {{248, 264, 40}, {128, 64}},
                                   {{56, 136, 232}, {64, 128}},
                                   {{24, 328, 40}, {64, 64}}}) {
    by_rows = !by_rows;
    const Tensor a = matrix(size[0], size[1], bfloat16, by_rows);
    const Tensor b = matrix(size[1], size[2], bfloat16, size[0] >= 120);
    const Tensor product = wide_product(a, b);
    EXPECT_EQ(group_tile(product, small), tile);
    const auto [graph, feed] = snapshot({product});
    EXPECT_EQ(simulate(graph, feed, true, small),
              bytes_of({matmul(a.to(int32), b.to(int32)).to(float32)}));
  }
}

int count_tensor_maps(const Tensor& product) {
  const ir::Graph graph = frontend::capture({product}).graph;
  return frontend::plan_and_lower(graph, kSimulatedGpu, true)
      .lowered.launches[0]
      .kernel.tensor_maps;
}

TEST(TensorCores, TheCopyEngineTakesViewsWithRegularSteps) {
  const Tensor heads = permute(numbers({2, 40, 3, 2, 24}, bfloat16), {2, 0, 3, 1, 4});
  const Tensor x = numbers({72, 80}, float16);
  const Tensor tall = numbers({1160, 40}, float16);
  const std::vector<std::tuple<const char*, Tensor, int>> table{
      {"heads of one buffer", wide_product(heads(1), transpose(heads(2))), 2},
      {"a repeated factor", wide_product(heads(0, 1), transpose(heads(1))), 2},
      {"slices", wide_product(x(Slice{3, 50}, Slice{8, 48}), x(Slice{31, 71}, Slice{16})), 2},
      {"every other row", wide_product(x(Slice{.step = 2}), transpose(x)), 2},
      {"a long sum in parts", wide_product(transpose(tall), tall), 2},
      {"reversed rows", wide_product(flip(x, 0), transpose(x)), 1},
  };
  for (const auto& [name, product, maps] : table) {
    SCOPED_TRACE(name);
    EXPECT_EQ(count_tensor_maps(product), maps);
    expect_correct({product});
  }
}

// A tensor map holds an address, which is another in each call and in each step of a loop.
TEST(TensorCores, ReplaysReadTheirOwnFactors) {
  const auto product = [](const Tensor& a, const Tensor& b) { return wide_product(a, b); };
  auto replay = compile(product);
  const Tensor weights = numbers({48, 40}, bfloat16);
  std::vector<Tensor> inputs;
  for (int call = 0; call < 4; ++call) {
    inputs.push_back(numbers({72, 48}, bfloat16) + call);
    eval(inputs.back());
    EXPECT_TRUE(equal(replay(inputs.back(), weights),
                      matmul(inputs.back().to(int32), weights.to(int32)).to(float32)));
  }
  const Tensor steps = stack(inputs);
  const auto step = [&](const Tensor& total, const Tensor& x) {
    return std::pair(total + product(x, weights), sum(total));
  };
  EXPECT_TRUE(equal(scan(step, zeros({72, 40}), steps).first,
                    sum(matmul(steps.to(int32), weights.to(int32)), 0).to(float32)));
}

// Hopper's larger tiles, more of them across than a strip has, and a residual in the maps.
TEST(TensorCores, RaggedTilesInEveryLayout) {
  if (!default_device().is_cuda()) GTEST_SKIP() << "A simulator is too slow for so many blocks.";
  for (const Shape& size : {Shape{2040, 2056, 4104},
                            {1032, 136, 4616},
                            {3064, 4104, 760},
                            {16400, 200, 56},
                            {56, 200, 32808}}) {
    for (const int layout : {0, 1, 2, 3}) {
      const Tensor a = matrix(size[0], size[1], float16, layout % 2 == 0);
      const Tensor b = matrix(size[1], size[2], float16, layout < 2);
      const Tensor residual = numbers({size[0], size[2]}, float32);
      // With a pad, it is not for cuBLASLt.
      const Tensor product = wide_product(pad(a, {0, 0, 0, 8}), b)(Slice{0, size[0]}) + residual;
      EXPECT_TRUE(equal(product, matmul(a.to(int32), b.to(int32)) + residual))
          << size << " " << layout;
    }
  }
}

TEST(TensorCores, AProductStoresAFactorThatItCannotCopy) {
  const Tensor x = ones({8192, 512}, {.dtype = bfloat16}) * 2;
  const Tensor weights = ones({512, 1024}) * 3;
  eval(x, weights);
  EXPECT_NE(group_tile(matmul(x, weights.to(bfloat16)), kSimulatedGpu).first, 0);
  const Tensor halves = cat({weights.to(bfloat16), x(Slice{0, 512})}, 1);
  EXPECT_NE(group_tile(matmul(x, halves), kSimulatedGpu).first, 0);
  EXPECT_EQ(group_tile(matmul(x(Slice{0, 128}), weights.to(bfloat16)), kSimulatedGpu).first, 0)
      << "A small one is not worth a launch.";
}

TEST(TensorCores, EveryTileFitsItsTarget) {
  const Tensor x = rand({4096, 4096}, {.dtype = float16});
  for (const char* name : {"sm_75", "sm_86", "sm_80"}) {
    const ir::Target target = inspect::named_target(name);
    const Tensor y = exp(x);  // Too costly to fuse, so the product reads it plainly.
    const ir::Plan plan =
        passes::make_plan(frontend::capture({matmul(y, transpose(y))}).graph, target, true);
    const ir::Kernel kernel = codegen::lower(plan, plan.groups.back(), target).kernel;
    EXPECT_LE(ir::shared_bytes(kernel), target.shared_bytes);
    EXPECT_EQ(kernel.threads, 256);
    EXPECT_EQ(kernel.resident_blocks, target.sm == 80 ? 1 : 2)
        << "Only an A100 has room for the largest.";
  }
}

TEST(TensorCores, EachTargetUsesWhatItHas) {
  const std::vector<std::tuple<DType, const char*, const char*>> table{
      {float16, "m16n8k16.row.col.f32.f16", "m16n8k8.row.col.f32.f16"},
      {bfloat16, "m16n8k16.row.col.f32.bf16", "fma.rn.f32"},
      {int8, "m16n8k32.row.col.s32.s8", "mad.lo.s32"},
      {uint8, "m16n8k32.row.col.s32.u8", "mad.lo.s32"},
  };
  for (const auto& [dtype, since_80, on_75] : table) {
    const Tensor x = numbers({16, 16}, dtype);
    EXPECT_THAT(ptx(matmul(x, x), "sm_80"), HasSubstr(since_80));
    EXPECT_THAT(ptx(matmul(x, x), "sm_75"), HasSubstr(on_75));

    const Tensor y = reshape(arange(256) & 7, {16, 16}).to(dtype);
    const frontend::Capture capture = frontend::capture({matmul(y, y)});
    const Feed feed{{}, capture.scalars};
    const ir::Target t4 = inspect::named_target("sm_75");
    EXPECT_EQ(find_mismatch(run_oracle(capture.graph, feed, Math::reference)[0],
                            simulate(capture.graph, feed, true, t4)[0]),
              "");
  }
}

TEST(TensorCores, NeverRoundAFactor) {
  const Tensor x = normals({20, 20}, bfloat16);
  const Tensor bytes = numbers({20, 20}, int8);
  const Tensors products{matmul(x, normals({20, 20})),
                         matmul(x, normals({20, 20}, float16)),
                         matmul(x.to(float32) * 3, x),
                         matmul(pad(x.to(float32), {0, 0, 1, 1}, PadMode::constant, 0.1), x),
                         matmul(bytes.to(int32), numbers({20, 20}, uint8).to(int32)),
                         matmul(bytes.to(int64), bytes.to(int64))};
  for (const Tensor& product : products) {
    EXPECT_THAT(explain({product}, {.target = "sm_90"}).llvm_ir(), Not(HasSubstr("nvvm.mma")));
  }
}

TEST(TensorCores, FuseTheirFactorsAndTheMapsAfterThem) {
  const Tensor x = numbers({3, 11, 24}, bfloat16);
  const Tensor y = matmul(-x, numbers({24, 24}, bfloat16)) - numbers({24}, bfloat16) * 40;
  const Tensors results{y > 0, relu(y), sum(abs(y))};
  EXPECT_EQ(gpu_launches(results), 1);
  EXPECT_THAT(ptx(y), HasSubstr("mma.sync"));
  expect_correct(results);

  const Tensor convolved =
      conv2d(numbers({2, 2, 5, 6}, float16), numbers({4, 2, 3, 3}, float16), {.padding = {1}});
  EXPECT_THAT(ptx(convolved), HasSubstr("mma.sync"));
  expect_correct({convolved});
}

TEST(TensorCores, ReadWindowsFromACopyWithTheChannelsLast) {
  static constexpr ir::Target kSmallGpu{.sm = 80, .shared_bytes = 160 << 10, .multiprocessors = 1};
  const auto convolved = [](int64_t outputs) {
    return conv2d(numbers({2, 16, 12, 12}, float16), numbers({outputs, 16, 3, 3}, float16),
                  {.padding = 1});
  };
  const auto count_copies = [](const Tensor& y) {
    const ir::Plan plan = passes::make_plan(frontend::capture({y}).graph, kSmallGpu, true);
    return plan.groups.size() - 1;
  };
  EXPECT_EQ(count_copies(conv2d(numbers({1, 16, 5, 5}, float16), numbers({8, 16, 3, 3}, float16))),
            0);
  EXPECT_EQ(count_copies(convolved(8)), 2) << "A tile that is nearly empty takes as long.";
  const Tensor y = convolved(48);
  EXPECT_EQ(count_copies(y), 2);  // Of the images and of the filters.
  expect_fused_equals_unfused({y}, kSmallGpu);
}

TEST(TensorCores, ReadWindowsOfFewChannelsFromACopyWithItsBorder) {
  static constexpr ir::Target kSmallGpu{.sm = 80, .shared_bytes = 160 << 10, .multiprocessors = 1};
  for (const DType dtype : {float16, float32}) {
    const Tensor y = conv2d(numbers({2, 3, 32, 32}, dtype), numbers({16, 3, 5, 5}, dtype),
                            {.stride = 2, .padding = 2});
    const ir::Plan plan = passes::make_plan(frontend::capture({y}).graph, kSmallGpu, true);
    EXPECT_EQ(ir::kernel_name(plan, plan.groups.back()), "matmul_unfold");
    expect_fused_equals_unfused({y}, kSmallGpu);
  }
}

TEST(TensorCores, ImagesShareTheGradientOfManyFilters) {
  const auto filters_gradient = [](int64_t images, int64_t channels) {
    const Tensor x = numbers({images, channels, 24, 24}, float16);
    const auto f = [&](const Tensors& w) { return conv2d(x, w[0], {.padding = 1}); };
    return with_vjp(f, {numbers({channels, channels, 3, 3}, float16)})[1];
  };
  const std::string plan = explain({filters_gradient(64, 64)}, {.target = "sm_90"}).text();
  EXPECT_THAT(plan, HasSubstr("float16[1, 64, 36864]"));
  expect_correct({filters_gradient(2, 24)});
}

TEST(TensorCores, LargeConvolutions) {
  if (!default_device().is_cuda()) GTEST_SKIP() << "A simulator is too slow for so many blocks.";
  const Tensor x = choices({8, 64, 28, 28}, 2, float16);
  const Tensor w = choices({128, 64, 3, 3}, 2, float16);
  const auto f = [](const Tensors& a) { return conv2d(a[0], a[1], {.padding = 1}); };
  const Tensor dy = choices({8, 128, 28, 28}, 2, float16);
  const Tensors actual = leaves(vjp(f, Tensors{x, w}, dy));
  const Tensors exact = leaves(vjp(f, Tensors{x.to(float64), w.to(float64)}, dy.to(float64)));
  for (const int i : {0, 1, 2}) EXPECT_TRUE(equal(actual[i], exact[i].to(float16))) << i;
}

TEST(TensorCores, GradientsLongSumsAndInfinities) {
  const Tensors gradients = with_vjp([](const Tensors& x) { return matmul(x[0], x[1]); },
                                     {normals({9, 12}, bfloat16), normals({12, 7}, bfloat16)});
  EXPECT_THAT(ptx(gradients[2]), HasSubstr("mma.sync"));
  expect_correct(gradients);
  expect_correct({matmul(numbers({6, 530}, int8), numbers({530, 20}, int8))});

  const Tensor a = slice_assign(ones({7, 5}, {.dtype = float16}), {-1, -1},
                                std::numeric_limits<float>::infinity());
  eval(a);
  expect_correct({matmul(a, transpose(a))});
}

// ---- cuBLASLt

// It stays pending, and so needs no memory.
Tensor large(const Shape& shape, DType dtype = float32) {
  return cumsum(ones(shape, {.dtype = ir::is_half(dtype) ? float32 : dtype}), -1).to(dtype);
}

ir::Plan plan_with_library(const Tensors& tensors) {
  ir::Target target = kSimulatedGpu;
  target.library = &willing_library();
  ir::Plan plan = passes::make_plan(frontend::capture(tensors).graph, target, true);
  ir::verify(plan);
  return plan;
}

std::vector<ir::Value> library_calls(const Tensors& tensors) {
  std::vector<ir::Value> values = plan_with_library(tensors).graph.values;
  std::erase_if(values, [](const ir::Value& value) { return value.op != ir::Op::library_call; });
  return values;
}

TEST(Cublaslt, LeavesAHopperTheBatchesThatMemoryBounds) {
  ir::Target hopper = inspect::named_target("sm_90");
  hopper.library = &willing_library();
  const auto is_called = [&](int64_t side) {
    const Tensor product =
        matmul(large({64, side, side}, bfloat16), large({64, side, 1024}, bfloat16));
    const ir::Plan plan = passes::make_plan(frontend::capture({product}).graph, hopper, true);
    return std::ranges::count(plan.graph.values, ir::Op::library_call, &ir::Value::op) == 1;
  };
  EXPECT_FALSE(is_called(256));
  EXPECT_TRUE(is_called(1024));
}

TEST(Cublaslt, TakesOnlyTheProductsThatRepayIt) {
  const Tensor x = large({2048, 2048});
  const Tensor wide = large({8192, 128});
  const Tensor odd = large({4095, 4095}, bfloat16);
  const Tensor small = large({512, 512});
  const Tensor inputs = large({16384, 768}, bfloat16);
  const Tensor layer = large({768, 2304}, bfloat16);
  const std::vector<std::tuple<const char*, Tensor, int>> table{
      {"large", matmul(x, x), 1},
      {"large, with a map", relu(matmul(x, x)), 1},
      {"shallow", matmul(wide, transpose(wide)), 1},
      {"shallow, with a map", relu(matmul(wide, transpose(wide))), 0},
      {"halves, with a map that a row kernel takes", softmax(matmul(inputs, layer) + layer(0)), 1},
      {"halves", matmul(inputs, layer), 1},
      {"halves, with a map", matmul(inputs, layer) + layer(0), 0},
      {"small", matmul(small, small), 0},
      {"integers", matmul(x.to(int32), x.to(int32)), 0},
      {"misaligned halves", matmul(odd, odd), 0},
      {"padded", matmul(pad(x, {0, 0, 1, 1}), x), 0},
      {"reversed", matmul(flip(x, 0), x), 0},
      {"with gaps both ways", matmul(x(Slice{}, Slice{.step = 2}), x(Slice{0, 1024})), 0},
      {"with repeated rows", matmul(expand(x(0), {2048, 2048}), x), 0},
  };
  for (const auto& [name, tensor, calls] : table) {
    EXPECT_EQ(std::ssize(library_calls({tensor})), calls) << name;
  }
  EXPECT_FALSE(passes::has_large_product(frontend::capture({matmul(small, small)}).graph));
  EXPECT_TRUE(passes::has_large_product(frontend::capture({matmul(x, x)}).graph));
  EXPECT_THAT(explain({matmul(x, x)}, {.target = "sm_90"}).text(), Not(HasSubstr("cublaslt")));
}

TEST(Cublaslt, ReadsViewsInPlace) {
  const Tensor a = large({3, 2000, 2100})(Slice{1, 3}, Slice{}, Slice{5, 2053});
  const Tensor b = transpose(large({1900, 2048}));
  const Tensor product = matmul(a, b);
  EXPECT_EQ(library_calls({product}).at(0).as<ir::LibraryProduct>(),
            (ir::LibraryProduct{2048, {2000 * 2100 + 5, 0, 2100, 1}, {0, 0, 1, 2048}}));
  const Tensor swapped = matmul(transpose(b), transpose(a));
  EXPECT_EQ(library_calls({swapped}).at(0).as<ir::LibraryProduct>(),
            (ir::LibraryProduct{2048, {0, 0, 2048, 1}, {2000 * 2100 + 5, 2000 * 2100, 1, 2100}}));
}

TEST(Cublaslt, RoundsItsResultOnlyIfNothingReadsTheSums) {
  const Tensor x = large({4096, 4096}, bfloat16);
  EXPECT_EQ(library_calls({matmul(x, x)}).at(0).dtype, bfloat16);
  const Tensor sums = wide_product(x, x);
  EXPECT_EQ(library_calls({sums, sums.to(bfloat16)}).at(0).dtype, float32);
  EXPECT_EQ(library_calls({sums.to(float16)}).at(0).dtype, float32);
}

bool library_runs_here() {
  if (!default_device().is_cuda()) return false;
  const Tensor x = large({2048, 2048});
  return explain({matmul(x, x)}).kernels.back().name == "cublaslt_matmul";
}

TEST(Cublaslt, EveryDtypeAndLayout) {
  if (!library_runs_here()) GTEST_SKIP() << "It needs a GPU and cuBLASLt.";
  const int sm = runtime::backend(default_device()).gpu_target().value_or(ir::Target{}).sm;
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    SCOPED_TRACE(::testing::Message() << dtype);
    std::vector<std::pair<Tensor, Tensor>> factors{
        {numbers({3, 1200, 1304}, dtype)(Slice{1, 3}, Slice{}, Slice{8, 1288}),
         numbers({2, 1280, 1000}, dtype)},
        {numbers({1200, 1280}, dtype), transpose(numbers({2, 1000, 1280}, dtype))},
        {numbers({128, 150000}, dtype), numbers({150000, 128}, dtype)}};
    for (const int layout : {0, 1, 2, 3}) {
      factors.emplace_back(
          matrix(1400, 1304, dtype, (layout & 1) == 0),
          matrix(1304, ir::is_half(dtype) ? 1504 : 1501, dtype, (layout & 2) == 0));
    }
    for (const auto& [a, b] : factors) {
      SCOPED_TRACE(::testing::Message() << a.shape() << " by " << b.shape());
      // A GPU without tensor cores for a half dtype widens the factors inside our own kernel.
      const bool is_widened = ir::is_half(dtype) && sm < ir::lowest_sm_with_tensor_cores(dtype);
      EXPECT_EQ(explain({matmul(a, b)}).kernels.at(0).name == "cublaslt_matmul", !is_widened);
      expect_exact(a, b);
    }
  }
}

TEST(Cublaslt, KeepsEveryBitOfFloat32AndRepeats) {
  if (!library_runs_here()) GTEST_SKIP() << "It needs a GPU and cuBLASLt.";
  const Tensor x = normals({2048, 2048});
  const Tensor identity = eye(2048);
  eval(identity);
  EXPECT_TRUE(equal(matmul(x, identity), x));
  for (const DType dtype : {bfloat16, float32}) {
    const Tensor tall = normals({200000, 128}, dtype);
    const Tensor first = wide_product(transpose(tall), tall);
    eval(first);
    for (int run = 0; run < 5; ++run) {
      const Tensor again = wide_product(transpose(tall), tall);
      eval(again);
      EXPECT_TRUE(equal(again, first));
    }
  }
}

TEST(Cublaslt, OurDeclarationsAreNvidias) {
#if __has_include(<cublasLt.h>)
  using namespace runtime::lt;
  const std::vector<std::pair<uint64_t, uint64_t>> table{
      {kAllocationFailed, CUBLAS_STATUS_ALLOC_FAILED},
      {kFloat16, CUDA_R_16F},
      {kBfloat16, CUDA_R_16BF},
      {kFloat32, CUDA_R_32F},
      {kFloat64, CUDA_R_64F},
      {kComputeFloat32, CUBLAS_COMPUTE_32F},
      {kComputeFloat64, CUBLAS_COMPUTE_64F},
      {kTransposeA, CUBLASLT_MATMUL_DESC_TRANSA},
      {kTransposeB, CUBLASLT_MATMUL_DESC_TRANSB},
      {kBatchCount, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT},
      {kBatchStride, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET},
      {kMostWorkspace, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES},
      {kReductionSchemes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK},
      {kAlignmentOfA, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES},
      {kAlignmentOfA + 3, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES},
      {kImplementations, CUBLASLT_MATMUL_PREF_IMPL_MASK},
      {kReduceInComputeType, CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE},
      {kSumsInFloat16, CUBLASLT_NUMERICAL_IMPL_FLAGS_ACCUMULATOR_16F},
      {kInputsInTf32, CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32},
      {sizeof(Choice), sizeof(cublasLtMatmulHeuristicResult_t)},
  };
  for (size_t i = 0; i < table.size(); ++i) EXPECT_EQ(table[i].first, table[i].second) << i;
#else
  GTEST_SKIP() << "It needs cublasLt.h, from a CUDA toolkit.";
#endif
}

}  // namespace
}  // namespace lazyfuse::testing
