// Every operation that Burn has on integer tensors, in our spelling (see docs/coming-from.md), on
// every integer dtype and every form of input.
#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "ir/dtype.h"
#include "ir/shape.h"
#include "tests/support/check.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

struct Inputs {
  DType dtype;
  Shape shape;  // Two dims, of which the last is never empty.
  Tensor x;
  Tensor y;
  int64_t lowest;
  uint64_t highest;
};

// Each pair of the extremes meets in `x` and `y`; random bits and small numbers fill the rest.
Inputs make_inputs(DType dtype, const Shape& shape, bool strided) {
  const int64_t low = ir::to_integer(ir::lowest(dtype), dtype);
  const ir::Bits high = ir::highest(dtype);
  const std::array<ir::Bits, 7> extremes{static_cast<ir::Bits>(low),
                                         high,
                                         high - 1,
                                         0,
                                         1,
                                         ~ir::Bits{0},
                                         static_cast<ir::Bits>(ir::bit_width(dtype))};
  std::mt19937_64 random(3);  // NOLINT(bugprone-random-generator-seed)
  const auto make = [&](size_t period) {
    std::vector<ir::Bits> values(ir::numel(shape));
    for (size_t i = 0; i < values.size(); ++i) {
      const ir::Bits other = i % 2 == 0 ? random() : random() % 8;
      values[i] =
          i < extremes.size() * extremes.size() ? extremes[i / period % extremes.size()] : other;
    }
    Tensor dense = from_data(values, shape, {.dtype = dtype});
    if (!strided) {
      eval(dense);
      return dense;
    }
    // The same values, kept transposed, backwards and with gaps.
    const Tensor spaced =
        pad(unsqueeze(flip(transpose(dense), 0), -1), {1, 1}, PadMode::constant, 7);
    const Tensor stored = flatten(spaced, 1);
    eval(stored);
    return transpose(stored(Slice{.step = -1}, Slice{.start = 1, .step = 3}));
  };
  return {dtype, shape, make(1), make(extremes.size()), low, high};
}

struct Row {
  const char* operations;
  Tensors results;
};

std::vector<Row> creation_and_views(const Inputs& in) {
  const auto& [dtype, shape, x, y, lowest, highest] = in;
  const Tensor odd = (y & 1) == 1;
  Tensors casts;
  for (const DType to : {int8, int16, int32, int64, uint8, uint16, uint32, uint64}) {
    casts.push_back(x.to(to));
  }
  return {
      {"empty", {empty(shape, {dtype}) & 0}},
      {"zeros, ones", {zeros(shape, {dtype}), ones(shape, {dtype})}},
      {"full", {full(shape, lowest, {dtype}), full(shape, highest, {dtype})}},
      {"from_data, into_data", {from_data(clone(x).to_vector<uint64_t>(), shape, {dtype}) ^ x}},
      {"to_device", {clone(x).to(Device::cpu()).to(x.device()) ^ x}},
      {"cast", casts},
      {"into_float", {x.to(float16), x.to(bfloat16), x.to(float32), x.to(float64)}},
      {"reshape", {reshape(x, {shape[1], shape[0]})}},
      {"slice",
       {x(Slice{1}, Slice{1, -1, 3}),
        flip(x(Slice{}, Slice{1, -1}), 1)(Slice{}, Slice{.step = 2})}},
      {"slice_assign", {slice_assign(x, {Slice{}, Slice{1, 6, 2}}, y(Slice{}, Slice{0, 3}))}},
      {"swap_dims, permute", {transpose(x, 0, 1), permute(unsqueeze(y, 0), {2, 0, 1})}},
      {"expand", {expand(x(Slice{}, Slice{0, 1}), shape)}},
      {"flip", {flip(x, {0, 1})}},
      {"repeat_dim, unfold", {repeat(x, {1, 2}), unfold(x, 1, 3, 2)}},
      {"mask_where, mask_fill", {where(odd, y, x), masked_fill(x, odd, highest)}},
      {"uniform", {randint(lowest, highest, shape, {dtype})}},
      {"Bernoulli", {bernoulli(full(shape, 0.3), {dtype})}},
      {"normal", {(randn(shape) * 20 + 100).to(dtype)}},
  };
}

std::vector<Row> arithmetic(const Inputs& in) {
  const auto& [dtype, shape, x, y, lowest, highest] = in;
  return {
      {"equal", {x == y, x == highest}},
      {"greater", {x > y, x > lowest}},
      {"greater_equal", {x >= y, x >= highest}},
      {"lower", {x < y, x < highest}},
      {"lower_equal", {x <= y, x <= lowest}},
      {"add", {x + y, x + highest}},
      {"sub", {x - y, x - highest}},
      {"mul", {x * y, x * highest}},
      {"div", {x / y, x / 7, x / lowest}},
      {"remainder", {remainder(x, y), remainder(x, 7), remainder(x, highest)}},
      {"pow", {pow(x, y), pow(x, 5)}},
      {"clamp", {clamp(x, 1, 100), clamp_min(x, y), clamp_max(x, highest)}},
      {"abs, sign", {abs(x), sign(x)}},
      {"and", {x & y, x & highest}},
      {"or", {x | y, x | lowest}},
      {"xor", {x ^ y, x ^ highest}},
      {"not", {~x}},
      {"left shift", {x << y, x << 7}},
      {"right shift", {x >> y, x >> 7}},
      {"matmul", {matmul(x, transpose(y(Slice{0, 9})))}},
  };
}

std::vector<Row> reductions(const Inputs& in) {
  const auto& [dtype, shape, x, y, lowest, highest] = in;
  const ReduceOptions kept{.keepdim = true};
  const ReduceOptions same{.keepdim = true, .dtype = dtype};
  const auto both = [](const ValuesIndices& found) { return Tensors{found.values, found.indices}; };
  std::vector<Row> rows{
      {"sum", {sum(x), sum(x, 0, same), sum(x, 1, kept)}},
      {"prod", {prod(x | 1), prod(x, 0, kept), prod(x | 1, 1, same)}},
      {"any", {any(x), any(x, 0, kept), any(x & y, 1, kept)}},
      {"all", {all(x), all(x, 0, kept), all(x | y, 1, kept)}},
      {"max, min and max_abs by dim", {amax(x, 1, kept), amin(x, 1, kept), amax(abs(x), 1, kept)}},
      {"mean_dim", {mean(x, 1, same)}},
      {"argmax, argmin", {argmax(x, 1, kept), argmin(x, 1, kept)}},
      {"max with indices", both(max_with_indices(y, 1, kept))},
      {"min with indices", both(min_with_indices(y, 1, kept))},
      {"topk, argtopk", both(topk(x, 3))},
      {"cumsum", {cumsum(x, 0), cumsum(x, 1, {dtype})}},
      {"cumprod", {cumprod(x, 0, {dtype}), cumprod(x | 1, 1)}},
      {"cummin", both(cummin(y, 0))},
      {"cummax", both(cummax(y, 1))},
  };
  // The extremes of nothing are refused.
  if (x.numel() > 0) rows.push_back({"max, min, max_abs", {amax(x), amin(x), amax(abs(x))}});
  return rows;
}

// The indices have the dtype under test too, and repeat.
std::vector<Row> indexing(const Inputs& in) {
  const auto& [dtype, shape, x, y, lowest, highest] = in;
  const auto below = [&](int64_t extent, const Shape& size) {
    return choices(size, std::clamp<int64_t>(extent, 1, 128), in.dtype);
  };
  const Tensor each = below(shape[1], shape);
  const Tensor columns = below(shape[1], {5});
  const Tensor points = stack({below(shape[0], shape), each}, -1);
  Tensors scattered;
  for (const Combine combine :
       {Combine::assign, Combine::add, Combine::mul, Combine::min, Combine::max}) {
    scattered.push_back(scatter_nd(x, points, y, combine));
  }
  return {
      {"gather, gather_nd", {gather(x, 1, each), gather_nd(x, points)}},
      {"scatter_add", {scatter_add(x, 1, each, y)}},
      {"scatter_nd", scattered},
      {"select", {index_select(x, 1, columns)}},
      {"select_add", {index_add(x, 1, columns, y(Slice{}, Slice{0, 5}))}},
  };
}

class IntegerOps : public ::testing::TestWithParam<DType> {
 protected:
  static void check(const Shape& shape, bool strided = false) {
    const Inputs inputs = make_inputs(GetParam(), shape, strided);
    Tensors all;
    std::string legend = "The tensors start at";
    for (const auto table : {creation_and_views, arithmetic, reductions, indexing}) {
      for (const auto& [operations, results] : table(inputs)) {
        absl::StrAppend(&legend, " ", all.size(), ": ", operations, ";");
        all.insert(all.end(), results.begin(), results.end());
      }
    }
    SCOPED_TRACE(legend);
    expect_correct(all);
  }
};

TEST_P(IntegerOps, Empty) { check({0, 13}); }
TEST_P(IntegerOps, Odd) { check({7, 13}); }
TEST_P(IntegerOps, Strided) { check({7, 13}, true); }
TEST_P(IntegerOps, Large) { check(default_device().is_cuda() ? Shape{67, 2051} : Shape{7, 301}); }

INSTANTIATE_TEST_SUITE_P(Coverage, IntegerOps,
                         ::testing::Values(int8, int16, int32, int64, uint8, uint16, uint32,
                                           uint64),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace lazyfuse::testing
