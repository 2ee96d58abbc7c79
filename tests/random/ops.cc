#include "tests/random/ops.h"

#include <algorithm>

#include "ir/shape.h"
#include "tests/random/families.h"
#include "tests/support/inputs.h"

namespace lazyfuse::testing {
namespace {

RandomOp binary(const char* name, Tensor (*f)(Operand, Operand)) {
  return {name, [f](const Tensor& x, Draw& d) {
            if (d.chance(3)) return d.with_number(x.dtype(), [&](auto n) { return f(x, n); });
            const Tensor other = d.beside(x);
            return d.chance(2) ? f(x, other) : f(other, x);
          }};
}

// Half of the results go back over the operand, which makes kernels of several passes.
RandomOp reduction(const char* name, Tensor (*f)(In, Dims, ReduceOptions)) {
  return {name, [f](const Tensor& x, Draw& d) {
            const bool goes_back = d.chance(2);
            const Tensor result = f(x, d.dims(x), {.keepdim = goes_back});
            return goes_back ? maximum(x, result) + x : result;
          }};
}

Tensor either(const ValuesIndices& both, Draw& d) {
  return d.chance(2) ? both.values : both.indices;
}

Shape with_extent(Shape shape, int dim, int64_t extent) {
  shape[dim] = extent;
  return shape;
}

Family exact_ops() {
  return {binary("/", operator/),
          binary("%", operator%),
          binary("&", operator&),
          binary("|", operator|),
          binary("^", operator^),
          binary("<<", operator<<),
          binary(">>", operator>>),
          binary("==", operator==),
          binary("!=", operator!=),
          binary("<", operator<),
          binary("<=", operator<=),
          binary(">", operator>),
          binary(">=", operator>=),
          binary("logical_and", logical_and),
          binary("logical_or", logical_or),
          binary("true_divide", true_divide),
          binary("floor_divide", floor_divide),
          binary("remainder", remainder),
          binary("fmod", fmod),
          OP("~", ~x),
          OP("!", !x),
          UNARY(sign),
          UNARY(floor),
          UNARY(ceil),
          UNARY(round),
          UNARY(trunc),
          UNARY(sqrt),
          UNARY(rsqrt),
          UNARY(reciprocal),
          UNARY(isnan),
          UNARY(isinf),
          UNARY(isfinite),
          OP("bitcast", bitcast(x, d.dtype())),
          OP("clamp", clamp(x, d.beside(x), 3)),
          OP("clamp_min", clamp_min(x, d.beside(x))),
          OP("clamp_max", clamp_max(x, 2)),
          binary("copysign", copysign),
          binary("hypot", hypot),
          OP("fma", fma(x, d.beside(x), x)),
          UNARY(relu6),
          UNARY(hardtanh),
          UNARY(hardsigmoid),
          UNARY(hardswish),
          UNARY(hardshrink),
          UNARY(softshrink),
          UNARY(leaky_relu)};
}

Family library_math() {
  return {UNARY(exp),         UNARY(exp2), UNARY(expm1),
          UNARY(log),         UNARY(log2), UNARY(log10),
          UNARY(log1p),       UNARY(sin),  UNARY(cos),
          UNARY(tan),         UNARY(asin), UNARY(acos),
          UNARY(atan),        UNARY(sinh), UNARY(cosh),
          UNARY(tanh),        UNARY(erf),  binary("atan2", atan2),
          binary("pow", pow), UNARY(elu),  UNARY(softplus),
          UNARY(sigmoid),     UNARY(silu), OP("gelu", gelu(x, {.approximate = d.chance(2)}))};
}

Family special() {
  return {UNARY(asinh),   UNARY(acosh),
          UNARY(atanh),   UNARY(erfc),
          UNARY(erfinv),  UNARY(lgamma),
          UNARY(digamma), UNARY(log_sigmoid),
          UNARY(mish),    binary("logaddexp", logaddexp)};
}

Tensor padded(const Tensor& x, Draw& d) {
  Shape widths;
  for (int64_t dim = -1, last = -d.between(1, x.ndim()); dim >= last; --dim) {
    const int64_t extent = extent_of(x, static_cast<int>(dim));
    for (int side = 0; side < 2; ++side) {
      widths.push_back(
          d.between(extent > 6 ? -2 : 0, d.chance(8) ? 40 : std::min<int64_t>(extent - 1, 3)));
    }
  }
  const auto mode = static_cast<PadMode>(d.between(0, 3));
  if (mode != PadMode::constant) return pad(x, widths, mode);
  return d.with_number(x.dtype(), [&](auto fill) { return pad(x, widths, mode, fill); });
}

Tensor assigned(const Tensor& x, Draw& d) {
  const std::vector<Index> where = d.slices(x);
  return slice_assign(x, where, d.beside(slice(x, where)).to(x.dtype()));
}

Tensor repeated(const Tensor& x, Draw& d) {
  Shape times;
  for (int dim = 0; dim < x.ndim(); ++dim) times.push_back(d.between(1, 2));
  return repeat(x, times);
}

Tensor expanded(const Tensor& x, Draw& d) {
  const auto dim = static_cast<int>(d.between(0, x.ndim()));
  const Tensor thin = unsqueeze(x, dim);
  return expand(thin, with_extent(thin.shape(), dim, d.between(1, 5)));
}

// Each piece is a tensor, so a long dim gets long pieces.
Tensor last_piece(const Tensor& x, Draw& d) {
  const int dim = d.dim(x);
  return split(x, std::max<int64_t>(extent_of(x, dim) / 1000, 4), dim).back();
}

LossOptions any_reduction(Draw& d) { return {static_cast<Reduction>(d.between(0, 2))}; }

Tensor target_for(const Tensor& x, Draw& d) { return expand(d.beside(x), x.shape()); }

Tensor classified(const Tensor& x, Draw& d) {
  const int64_t classes = extent_of(x, -1);
  const Tensor wanted = squeeze(d.positions(with_extent(x.shape(), -1, 1), classes), -1);
  return cross_entropy(x, wanted,
                       {.ignore_index = 1,
                        .label_smoothing = d.one_of({0.0, 0.25}),
                        .reduction = any_reduction(d).reduction});
}

NormOptions affine(const Tensor& x, Draw& d) {
  const Shape row{extent_of(x, -1)};
  return {.weight = d.input(row, x.dtype()), .bias = d.input(row, x.dtype())};
}

Family composites() {
  return {reduction("logsumexp", logsumexp),
          OP("var", var(x, d.dims(x))),
          OP("stddev", stddev(x, d.dims(x))),
          OP("softmax", softmax(x, d.dim(x))),
          OP("log_softmax", log_softmax(x, d.dim(x))),
          OP("layer_norm", layer_norm(x, affine(x, d))),
          UNARY(rms_norm),
          OP("rms_norm with a weight", rms_norm(x, {.weight = affine(x, d).weight})),
          {"cross_entropy", classified},
          OP("l1_loss", l1_loss(x, target_for(x, d), {Reduction::sum})),
          OP("mse_loss", mse_loss(x, x * 2, any_reduction(d))),
          OP("huber_loss", huber_loss(x, target_for(x, d))),
          OP("smooth_l1_loss", smooth_l1_loss(x, target_for(x, d))),
          OP("binary_cross_entropy", binary_cross_entropy_with_logits(x, target_for(x, d)))};
}

Tensor top(const Tensor& x, Draw& d) {
  const int dim = d.dim(x);
  const int64_t k = d.between(0, std::min<int64_t>(extent_of(x, dim), d.one_of({4, 200})));
  return either(topk(x, k, {.dim = dim, .largest = d.chance(2)}), d);
}

// An op along a dim, with as many positions along it as it likes.
RandomOp indexed(const char* name, Tensor (*f)(const Tensor&, int, const Tensor&, Draw&)) {
  return {name, [f](const Tensor& x, Draw& d) {
            const int dim = d.dim(x);
            const int64_t extent = extent_of(x, dim);
            const int64_t count = d.one_of<int64_t>({1, 5, extent, 2 * extent});
            return f(x, dim, d.positions(with_extent(x.shape(), dim, count), extent), d);
          }};
}

Tensor rows_of(const Tensor& x, Draw& d) { return d.positions({7, 1}, extent_of(x, 0)); }

Tensor scattered_rows(const Tensor& x, Draw& d) {
  const Tensor rows = rows_of(x, d);
  const Tensor values = d.input(with_extent(x.shape(), 0, 7), x.dtype());
  return d.chance(2) ? index_add(x, 0, flatten(rows), values)
                     : scatter_nd(x, rows, values, static_cast<Combine>(d.between(0, 4)));
}

Tensor histogram(const Tensor& x, Draw& d) {
  const Tensor values = flatten(x);
  const int64_t bins = d.width();
  return scatter_add(zeros({bins}, {.dtype = x.dtype()}), 0, d.positions(values.shape(), bins),
                     values);
}

Family indexing() {
  return {{"histogram", histogram},
          indexed("gather", [](const Tensor& x, int dim, const Tensor& at,
                               Draw&) { return gather(x, dim, at); }),
          indexed("scatter",
                  [](const Tensor& x, int dim, const Tensor& at, Draw& d) {
                    const Tensor values = target_for(at, d).to(x.dtype());
                    return scatter(x, dim, at, values, static_cast<Combine>(d.between(0, 4)));
                  }),
          indexed("scatter_add", [](const Tensor& x, int dim, const Tensor& at,
                                    Draw&) { return scatter_add(x, dim, at, gather(x, dim, at)); }),
          OP("index_select", index_select(x, -1, d.positions({9}, extent_of(x, -1)))),
          OP("gather_nd", gather_nd(x, rows_of(x, d))),
          OP("embedding", embedding(rows_of(x, d), x)),
          OP("one_hot", one_hot(remainder(x.to(int32), 3), 3)),
          {"scatter_nd", scattered_rows}};
}

Tensor multiplied(const Tensor& x, Draw& d) {
  const int64_t width = d.width();
  if (d.chance(2)) return matmul(x, d.input({extent_of(x, -1), width}, x.dtype()));
  return matmul(d.input({width, extent_of(x, 0)}, x.dtype()), x);
}

Tensor as_image(const Tensor& x) {
  return reshape(x, {1, -1, x.ndim() > 1 ? x.shape()[-2] : 1, extent_of(x, -1)});
}

Tensor convolved(const Tensor& x, Draw& d) {
  const Tensor image = as_image(x);
  const Tensor weight = d.input({2, image.shape()[1], d.between(1, 3), d.between(1, 3)}, x.dtype());
  return conv2d(image, weight, {.stride = {d.between(1, 2)}, .padding = {1}});
}

Family products() {
  return {{"matmul", multiplied},
          {"conv2d", convolved},
          OP("max_pool2d", max_pool2d(as_image(x), {2}, {.padding = {1}})),
          OP("avg_pool2d", avg_pool2d(as_image(x), {2}, {.stride = {1}, .padding = {1}}))};
}

Tensor transposed_convolution(const Tensor& x, Draw& d) {
  const Tensor image = as_image(x);
  const Tensor weight = d.input({image.shape()[1], 2, d.between(1, 3), d.between(1, 3)}, x.dtype());
  const int64_t stride = d.between(1, 3);
  return conv_transpose2d(image, weight, {.stride = stride, .dilation = d.between(1, 2)});
}

Tensor pooled_rows(const Tensor& x, Draw& d) {
  const PoolOptions options{d.between(1, 3), 1, d.between(1, 2), d.chance(2), d.chance(2)};
  return (d.chance(2) ? max_pool1d : avg_pool1d)(x, {3}, options);
}

Interpolation any_mode(Draw& d) { return static_cast<Interpolation>(d.between(0, 2)); }

Tensor sampled(const Tensor& x, Draw& d) {
  const GridSampleOptions options{any_mode(d), static_cast<PadMode>(d.between(0, 3)), d.chance(2)};
  return grid_sample(as_image(x), d.input({1, 3, 5, 2}, float32) / 4, options);
}

Tensor resized(const Tensor& x, Draw& d) {
  const InterpolateOptions options{any_mode(d), d.chance(3), d.chance(3)};
  return interpolate(as_image(x), {d.between(1, 9), d.between(1, 20)}, options);
}

Tensor picked_pairs(const Tensor& x, Draw& d) {
  const Tensor rows = rows_of(x, d);
  const std::vector<Index> where{rows, ellipsis, d.positions({3}, extent_of(x, -1))};
  return d.chance(2) ? slice(x, where) : slice_assign(x, where, -slice(x, where));
}

// To a few keys, since the oracle holds a score for each query and key.
Tensor attended(const Tensor& x, Draw& d) {
  const Tensor keys = x(ellipsis, Slice{0, 40}, Slice{});
  return attention(x, keys, keys, {.causal = d.chance(2)});
}

Family layers() {
  return {OP("linear", linear(x, d.input({3, extent_of(x, -1)}, x.dtype()))),
          OP("einsum", einsum("...i,...i,j->j...", {x, x, d.input({3}, x.dtype())})),
          {"attention", attended},
          OP("conv1d", conv1d(x, d.input({2, as_image(x).shape()[2], 2}, x.dtype()))),
          OP("conv3d", conv3d(as_image(x), d.input({2, 1, 2, 1, 2}, x.dtype()), {.padding = 1})),
          {"conv_transpose2d", transposed_convolution},
          {"pool1d", pooled_rows},
          OP("adaptive_avg_pool2d", adaptive_avg_pool2d(as_image(x), {2, 3})),
          OP("group_norm", group_norm(x, 1)),
          OP("batch_norm_training", batch_norm_training(x).values),
          OP("vector_norm", vector_norm(x, d.dims(x), {d.one_of({0.0, 1.0, 2.0, 3.0})})),
          {"interpolate", resized},
          {"grid_sample", sampled},
          {"index tensors", picked_pairs},
          OP("searchsorted", searchsorted(sort(x).values, x, {d.chance(2)})),
          OP("multinomial", multinomial(1 + (x > 0), 2, {d.chance(2)}))};
}

Family sources() {
  return {OP("rand", x + rand(x.shape())),
          OP("randn", x * randn(x.shape())),
          OP("randint", x + randint(0, 5, x.shape())),
          OP("bernoulli", bernoulli(x)),
          UNARY(dropout),
          OP("randperm", index_select(x, 0, randperm(extent_of(x, 0)))),
          OP("arange", x + arange(extent_of(x, -1))),
          OP("full_like", x - full_like(x, 2)),
          OP("linspace", x * linspace(0, 1, extent_of(x, -1))),
          OP("input", d.input(d.shape(), x.dtype()))};
}

}  // namespace

int64_t extent_of(const Tensor& x, int dim) {
  if (x.ndim() == 0) throw ArgumentError("a number has no dims");
  return x.shape()[dim];
}

Tensor permuted(const Tensor& x, Draw& d) {
  Shape order;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    order.push_back(dim);
    std::swap(order[dim], order[d.between(0, dim)]);
  }
  return permute(x, order);
}

Tensor reshaped(const Tensor& x, Draw& d) {
  int64_t factor = d.between(1, std::min<int64_t>(x.numel(), 70));
  while (x.numel() % factor != 0) --factor;
  const int64_t rest = x.numel() / factor;
  return reshape(x, d.chance(2) ? Shape{factor, rest} : Shape{rest, factor});
}

Family arithmetic() {
  return {binary("+", operator+),
          binary("-", operator-),
          binary("*", operator*),
          binary("maximum", maximum),
          binary("minimum", minimum),
          OP("neg", -x),
          UNARY(abs),
          UNARY(square),
          UNARY(relu),
          OP("to", x.to(d.dtype())),
          OP("where", where(d.beside(x) > 0, x, d.beside(x))),
          OP("masked_fill", masked_fill(x, d.beside(x) < x, 1))};
}

Family views() {
  return {{"permute", permuted},
          {"reshape", reshaped},
          {"pad", padded},
          {"pad", padded},
          {"slice_assign", assigned},
          {"repeat", repeated},
          {"expand", expanded},
          UNARY(transpose),
          UNARY(flatten),
          UNARY(squeeze),
          OP("flip", flip(x, d.dims(x))),
          OP("slice", slice(x, d.slices(x))),
          OP("roll", x - roll(x, -3, d.dim(x))),
          OP("unfold", unfold(x, d.dim(x), 3, 1)),
          OP("unfold apart", unfold(x, d.dim(x), 2, 3)),
          OP("tril", tril(x, d.between(-2, 2))),
          OP("triu", triu(x, d.between(-2, 2))),
          OP("cat", cat({x, x + x, flip(x, -1)}, d.dim(x))),
          OP("stack", stack({x, x * x}, d.dim(x))),
          {"split", last_piece}};
}

Family reductions() {
  return {reduction("sum", sum),
          reduction("sum", sum),
          reduction("prod", prod),
          reduction("mean", mean),
          reduction("any", any),
          reduction("all", all),
          reduction("amax", amax),
          reduction("amin", amin),
          reduction("argmax", argmax),
          reduction("argmin", argmin),
          OP("max_with_indices", either(max_with_indices(x, d.dim(x)), d)),
          OP("min_with_indices", either(min_with_indices(x, d.dim(x)), d))};
}

Family orders() {
  return {OP("cumsum", cumsum(x, d.dim(x))),
          OP("cumprod", cumprod(x, d.dim(x))),
          OP("cummax", either(cummax(x, d.dim(x)), d)),
          OP("cummin", either(cummin(x, d.dim(x)), d)),
          OP("sort", either(sort(x, {.dim = d.dim(x), .descending = d.chance(2)}), d)),
          {"topk", top}};
}

const std::vector<std::vector<RandomOp>>& random_ops() {
  static const std::vector<Family> all{arithmetic(), exact_ops(),  library_math(), views(),
                                       reductions(), composites(), orders(),       indexing(),
                                       products(),   sources(),    special(),      layers()};
  return all;
}

const std::vector<std::vector<RandomOp>>& chained_views() {
  static const std::vector<Family> all{
      {{"permute", permuted}, UNARY(transpose)},
      {{"reshape", reshaped}, OP("transpose in place", reshape(transpose(x), x.shape()))},
      {OP("flip", flip(x, d.dims(x))), OP("roll", roll(x, d.between(-9, 9), d.dim(x))),
       OP("neg", -x)},
      views()};
  return all;
}

}  // namespace lazyfuse::testing
