// Matrix products: their values, every schedule of their kernels, and their plans.
#include <gmock/gmock.h>

#include <limits>
#include <set>

#include "frontend/eval/capture.h"
#include "tests/support/check.h"
#include "tests/support/inputs.h"
#include "tests/support/simulator.h"

namespace lazyfuse::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

// Small whole numbers, whose sums are exact in any order.
Tensor digits(const Shape& shape, DType dtype = float32) { return choices(shape, 10, dtype); }

// A matrix that lies in memory by rows, or by columns.
Tensor matrix(int64_t rows, int64_t columns, bool by_rows) {
  return by_rows ? digits({rows, columns}) : transpose(digits({columns, rows}));
}

std::vector<int64_t> product_by_loops(const Tensor& a, const Tensor& b) {
  const std::vector<int64_t> left = a.to_vector<int64_t>();
  const std::vector<int64_t> right = b.to_vector<int64_t>();
  const int64_t inner = a.shape()[1];
  const int64_t columns = b.shape()[1];
  std::vector<int64_t> result(a.shape()[0] * columns);
  for (int64_t i = 0; i < a.shape()[0]; ++i) {
    for (int64_t k = 0; k < inner; ++k) {
      for (int64_t j = 0; j < columns; ++j) {
        result[i * columns + j] += left[i * inner + k] * right[k * columns + j];
      }
    }
  }
  return result;
}

std::string gpu_plan(const Tensors& tensors) {
  return explain(tensors, {.target = "sm_90"}).text();
}

TEST(Matmul, MatchesPlainLoopsInEveryLayout) {
  // Several tiles with ragged edges, a split inner dim, vectors, and tiny outputs.
  for (const Shape& size : {Shape{301, 270, 149}, Shape{12, 4100, 20}, Shape{1, 300, 70},
                            Shape{70, 300, 2}, Shape{3, 70000, 4}, Shape{9, 1, 9}}) {
    for (const int layout : {0, 1, 2, 3}) {
      const Tensor a = matrix(size[0], size[1], (layout & 1) == 0);
      const Tensor b = matrix(size[1], size[2], (layout & 2) == 0);
      const std::vector<int64_t> actual = matmul(a, b).to_vector<int64_t>();
      EXPECT_TRUE(actual == product_by_loops(a, b)) << size << " in layout " << layout;
    }
  }
}

TEST(Matmul, EverySchedule) {
  for (const Shape& size : {Shape{7, 5, 9}, Shape{68, 20, 24}, Shape{19, 17, 67}, Shape{6, 530, 20},
                            Shape{2, 40, 33}, Shape{33, 40, 1}, Shape{20, 260, 12}}) {
    SCOPED_TRACE(::testing::Message() << size);
    Tensors products;
    for (const bool by_rows : {true, false}) {
      products.push_back(
          matmul(matrix(size[0], size[1], by_rows), matrix(size[1], size[2], by_rows)));
    }
    expect_correct(products);
  }
}

TEST(Matmul, ASmallOneFitsTheSharedMemoryOfEveryGpu) {
  for (const ir::NamedGpu& gpu : ir::kNamedGpus) {
    for (const DType dtype : {float32, float64}) {
      const Tensor a = digits({9, 200}).to(dtype);
      expect_fused_equals_unfused({matmul(a, transpose(a))}, gpu.target);
    }
  }
}

TEST(Matmul, TheLargestTiles) {
  // They need many blocks, which a batch gives at the least cost. A simulator is too slow for both
  // sides at once.
  const Tensor a = digits({128, 68, 2});
  expect_correct({matmul(a, digits({128, 2, 3})), matmul(digits({128, 3, 2}), transpose(a))});
  if (!default_device().is_cuda()) return;
  for (const Shape& size : {Shape{1500, 100, 1540}, Shape{1501, 99, 1537}}) {
    for (const int layout : {0, 1, 2, 3}) {
      const Tensor left = matrix(size[0], size[1], (layout & 1) == 0);
      const Tensor right = matrix(size[1], size[2], (layout & 2) == 0);
      const std::vector<int64_t> actual = matmul(left, right).to_vector<int64_t>();
      EXPECT_TRUE(actual == product_by_loops(left, right)) << size << " in layout " << layout;
    }
  }
}

TEST(Matmul, NewSizesShareAFewKernels) {
  const auto multiply = [](int64_t size) {
    const Tensor a = digits({size, size + 3});
    const Tensor b = digits({size + 3, size + 8});
    const int64_t before = stats().kernels_compiled;
    eval(matmul(a, b));
    return stats().kernels_compiled - before;
  };
  int64_t compiled = 0;
  for (int64_t size = 17; size < 200; size += 7) compiled += multiply(size);
  EXPECT_LE(compiled, 8);

  std::set<std::string> on_gpu;
  for (int64_t size = 17; size < 200; size += 7) {
    const Tensor product = matmul(digits({size, size + 3}), digits({size + 3, size + 8}));
    on_gpu.insert(explain({product}, {.target = "sm_90"}).ptx());
  }
  EXPECT_LE(on_gpu.size(), 8);
}

TEST(Matmul, EveryFloatDtype) {
  for (const DType dtype : {float16, bfloat16, float32, float64}) {
    SCOPED_TRACE(::testing::Message() << dtype);
    const Tensor a = normals({20, 24}, dtype);
    expect_correct({matmul(a, normals({24, 20}, dtype)), matmul(a, normals({24}, dtype))});
  }
}

TEST(Matmul, HalvesAreSummedInFloat32) {
  for (const int64_t rows : {1, 8}) {
    const Tensor a = ones({rows, 4096}, {.dtype = bfloat16});
    const Tensor product = matmul(a, transpose(a));
    EXPECT_EQ(product.dtype(), bfloat16);
    EXPECT_THAT(product.to_vector<float>(), Each(4096));
  }
}

TEST(Matmul, IntegersWrapAndNeverRound) {
  for (const int64_t side : {1, 8}) {
    const Tensor large = full({side, 3}, (int64_t{1} << 62) + 1);
    EXPECT_THAT(matmul(large, full({3, side}, 3)).to_vector<int64_t>(),
                Each((int64_t{1} << 62) + 9));
    const Tensor bytes = full({side, 3}, 100, {.dtype = int8});
    EXPECT_THAT(matmul(bytes, transpose(bytes)).to_vector<int>(), Each(30000 % 256));
  }
}

TEST(Matmul, AnInfinityAtAnEdgeMakesNoNan) {
  const float infinity = std::numeric_limits<float>::infinity();
  const Tensor a = slice_assign(ones({7, 5}), {-1, -1}, infinity);
  const Tensor product = matmul(a, transpose(a));
  expect_correct({product});
  EXPECT_EQ(product(-1, -1).item<float>(), infinity);
  EXPECT_EQ(product(0, 0).item<float>(), 5);
}

TEST(Matmul, VectorsBatchesAndEmptyDims) {
  const std::vector<std::array<Shape, 3>> table{
      {Shape{5}, Shape{5}, Shape{}},
      {Shape{5}, Shape{2, 5, 7}, Shape{2, 7}},
      {Shape{2, 7, 5}, Shape{5}, Shape{2, 7}},
      {Shape{2, 7, 5}, Shape{1, 1, 5, 6}, Shape{1, 2, 7, 6}},
      {Shape{2, 1, 7, 5}, Shape{3, 5, 6}, Shape{2, 3, 7, 6}},
      {Shape{7, 0}, Shape{0, 6}, Shape{7, 6}},
      {Shape{0, 5}, Shape{5, 6}, Shape{0, 6}},
      {Shape{1, 7, 5}, Shape{0, 5, 6}, Shape{0, 7, 6}},
  };
  for (const auto& [left, right, shape] : table) {
    SCOPED_TRACE(::testing::Message() << left << " by " << right);
    const Tensors operands{digits(left), digits(right)};
    const Tensor dy = digits(shape);
    const auto spelled_out = [](const Tensors& x) {
      if (x[1].ndim() == 1) return sum(x[0] * x[1], -1);
      const Tensor b = x[0].ndim() == 1 ? x[1] : unsqueeze(x[1], -3);
      return sum(unsqueeze(x[0], -1) * b, -2);
    };
    const Tensors actual =
        leaves(vjp([](const Tensors& x) { return matmul(x[0], x[1]); }, operands, dy));
    const Tensors expected = leaves(vjp(spelled_out, operands, dy));
    EXPECT_EQ(actual[0].shape(), shape);
    expect_correct(actual);
    eval(expected);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_EQ(actual[i].to_vector<float>(), expected[i].to_vector<float>()) << "tensor " << i;
    }
  }
}

TEST(Matmul, ReadsViewsInPlace) {
  const Tensor x = digits({21, 50});
  const std::vector<Tensor> views{
      x(Slice{1, 21}, Slice{3, 27}),
      x(Slice{.step = -1}, Slice{0, 48, 2}),
      pad(x(Slice{}, Slice{0, 20}), {3, 1}, PadMode::constant, 2),
      cat({x(Slice{}, Slice{0, 7}), x(Slice{}, Slice{30, 47})}, 1),
      expand(x(0, Slice{0, 24}), {9, 24}),
      unfold(x(0), 0, 24, 3),
  };
  for (const Tensor& view : views) {
    const Tensor product = matmul(view, transpose(view));
    EXPECT_EQ(gpu_launches({product}), 1);
    expect_correct({product});
  }
}

TEST(Matmul, FusesTheMapsAfterIt) {
  for (const int64_t columns : {24, 23}) {
    const Tensor y = matmul(digits({3, 11, 9}), digits({9, columns})) - digits({columns}) * 40;
    const Tensors results{y > 0, relu(y), sum(abs(y))};
    EXPECT_EQ(gpu_launches(results), 1);
    expect_correct(results);
  }
}

TEST(Matmul, RecomputesOnlyCheapOperands) {
  const Tensor x = normals({20, 20});
  EXPECT_EQ(gpu_launches({matmul(x * 2, x.to(bfloat16))}), 1);
  EXPECT_EQ(gpu_launches({matmul(transpose(exp(x)), x)}), 2);
  const Tensor weights = normals({512, 512});
  EXPECT_EQ(gpu_launches({matmul(exp(weights), weights(0) * 2)}), 1);
  EXPECT_EQ(gpu_launches({matmul(weights, exp(weights(0)))}), 2);
  // The first product computes the second one's operand.
  const Tensor layers = matmul(gelu(matmul(x, x) + x(0)), x);
  EXPECT_EQ(gpu_launches({layers}), 2);
  expect_correct({layers});
}

TEST(Matmul, UnpacksWeightsThatOneTileNeeds) {
  const Tensor codes = choices({40, 4, 16}, 256, uint8);
  const Tensor scales = normals({40, 4, 1});
  const auto apply = [&](int64_t rows) {
    const Tensor x = choices({rows, 64}, 4, bfloat16);
    return linear(x, flatten(((codes >> 4).to(float32) - 8) * scales, 1).to(bfloat16));
  };
  EXPECT_EQ(gpu_launches({apply(16)}), 1);
  EXPECT_EQ(gpu_launches({apply(200)}), 2);
  expect_correct({apply(16)});
}

TEST(Matmul, GivesALinearLayersGradientInItsOwnOrder) {
  const Tensor x = choices({40, 24}, 4, bfloat16);
  const Tensor dy = choices({40, 36}, 4, bfloat16);
  const auto layer = [&](const Tensor& weight) { return linear(x, weight); };
  const Tensor gradient = vjp(layer, normals({36, 24}, bfloat16), dy).second;
  EXPECT_EQ(gpu_launches({gradient}), 1);
  expect_correct({gradient});
}

TEST(Matmul, UpdatesInPlaceWhatItsFactorsDoNotRead) {
  const Tensor x = choices({96, 96}, 4, float32);
  const auto extra_bytes = [&](bool reads_weight) {
    Tensor weight = choices({96, 96}, 4, float32);
    weight -= matmul(x, reads_weight ? weight : x);
    reset_peak_bytes();
    const int64_t before = stats().bytes_in_use;
    expect_correct({weight});
    return stats().peak_bytes - before;
  };
  EXPECT_EQ(extra_bytes(false), 0);
  EXPECT_GE(extra_bytes(true), 96 * 96 * 4);
}

TEST(Matmul, ThinAndLongProductsAreReshaped) {
  const Tensor square = normals({64, 64});
  const Tensor vector = normals({64});
  EXPECT_THAT(gpu_plan({matmul(square, vector)}), HasSubstr("row_"));
  EXPECT_THAT(gpu_plan({matmul(vector, square)}), HasSubstr("column_"));
  EXPECT_THAT(gpu_plan({matmul(vector, transpose(square))}), HasSubstr("row_"));
  EXPECT_THAT(gpu_plan({matmul(transpose(square), vector)}), HasSubstr("column_"));
  EXPECT_THAT(gpu_plan({matmul(square, square)}), Not(HasSubstr("reduce")));
  const Tensor tall = normals({4096, 16});
  EXPECT_THAT(gpu_plan({matmul(transpose(tall), tall)}), HasSubstr("float32[16, 16, 16]"));
}

TEST(Matmul, BroadcastMapsKeepTheirAxes) {
  const Tensor biased = matmul(tensor({{1., 2.}, {3., 4.}}), eye(2)) + tensor({{10.}, {20.}});
  EXPECT_THAT(biased.to_vector<float>(), ElementsAre(11, 12, 23, 24));
  const Tensor both =
      matmul(ones({1, 3}), ones({3, 2})) + matmul(tensor({{1.}, {2.}}), ones({1, 2}));
  EXPECT_THAT(both.to_vector<float>(), ElementsAre(4, 4, 5, 5));

  // The same where the products are tiled, and where a map reads one at another place.
  const Tensor x = digits({20, 20});
  expect_correct({matmul(x, x) + digits({20, 1})});
  expect_correct({matmul(digits({1, 20, 8}), digits({8, 20})) + matmul(digits({2, 20, 20}), x)});
  const Tensor y = matmul(x, x);
  expect_correct({y - transpose(y)});
}

TEST(Matmul, SecondDerivative) {
  // The gradient of sum(x x^T) is twice the column sums in every row, and so sums to 2 n sum(x).
  const auto f = [](const Tensor& x) { return sum(matmul(x, transpose(x))); };
  const Tensor second = grad([&](const Tensor& x) { return sum(grad(f)(x)); })(normals({7, 9}));
  EXPECT_THAT(second.to_vector<float>(), Each(14));
}

TEST(Matmul, BadArgumentsThrow) {
  const auto refuses = [](const Tensor& a, const Tensor& b, const char* why) {
    EXPECT_THAT([&] { return matmul(a, b); }, ThrowsMessage<ArgumentError>(HasSubstr(why)));
  };
  refuses(ones({2, 3}), ones({2, 3}), "[2, 3] and [2, 3] do not multiply: their inner dims differ");
  refuses(ones({2, 2, 3}), ones({4, 3, 2}), "batch dims do not broadcast");
  refuses(ones({}), ones({1}), "each needs a dim");
  refuses(ones({2}, {.dtype = bool_}), ones({2}, {.dtype = bool_}), "takes no bools");
  refuses(ones({1 << 30, 1}), ones({1, 1 << 30}), "too large");
}

}  // namespace
}  // namespace lazyfuse::testing
