// Applies every op to the tensors x and y of one safetensors file, and writes the results and their
// gradients to another, each under the expression that says the same in PyTorch. An op that refuses
// its operands is printed instead.
#include <lazyfuse/lazyfuse.h>

#include <cmath>
#include <iostream>
#include <sstream>

namespace {

using namespace lazyfuse;
using Tensors = std::vector<Tensor>;

struct Case {
  std::string in_torch;
  std::function<Tensor(const Tensor& x, const Tensor& y)> ours;
};

#define CASE(in_torch, ours) \
  {in_torch, [](const Tensor& x, [[maybe_unused]] const Tensor& y) { return ours; }}
#define ALIKE(expression) CASE(#expression, expression)
#define UNARY(f) CASE("torch." #f "(x)", f(x))
#define BINARY(f) CASE("torch." #f "(x, y)", f(x, y))
#define LAYER(f) CASE("F." #f "(x)", f(x))
#define ALONG(f) CASE("torch." #f "(x, 1)", f(x, 1))
#define LOSS(f)                    \
  CASE("F." #f "(x, y)", f(x, y)), \
      CASE("F." #f "(x, y, reduction='none')", f(x, y, {.reduction = Reduction::none}))

// x and y are square, so this indexes either dim, with repeats.
Tensor at(const Tensor& x) { return reshape(arange(x.numel()) * arange(x.numel()) % 7, x.shape()); }

Tensor image(const Tensor& x) { return reshape(x, {1, 2, -1, x.shape()[1]}); }
Tensor filter(const Tensor& y, int groups) {
  return reshape(flatten(y)(Slice{0, 24 / groups}), {2, 2 / groups, 2, 3});
}

std::vector<Case> elementwise() {
  return {ALIKE(x + y),
          ALIKE(x - y),
          ALIKE(x * y),
          ALIKE(x & y),
          ALIKE(x | y),
          ALIKE(x ^ y),
          ALIKE(x << y),
          ALIKE(x >> y),
          ALIKE(x == y),
          ALIKE(x != y),
          ALIKE(x < y),
          ALIKE(x <= y),
          ALIKE(x > y),
          ALIKE(x >= y),
          ALIKE(-x),
          ALIKE(~x),
          ALIKE(x + 2),
          ALIKE(x * 0.5),
          ALIKE(3 - x),
          CASE("divide(x, y)", x / y),
          CASE("torch.fmod(x, y)", x % y),
          CASE("torch.logical_not(x)", !x),
          BINARY(true_divide),
          BINARY(floor_divide),
          BINARY(remainder),
          BINARY(logical_and),
          BINARY(logical_or),
          BINARY(maximum),
          BINARY(minimum),
          BINARY(pow),
          BINARY(atan2),
          BINARY(clamp_min),
          BINARY(clamp_max),
          CASE("torch.remainder(x, 3)", remainder(x, 3)),
          CASE("torch.floor_divide(x, 3)", floor_divide(x, 3)),
          CASE("x ** 2", pow(x, 2)),
          CASE("x ** 0.5", pow(x, 0.5)),
          CASE("2 ** x", pow(2, x)),
          CASE("torch.clamp(x, 0, 2)", clamp(x, 0, 2)),
          CASE("torch.where(x > y, x, y)", where(x > y, x, y)),
          CASE("x.masked_fill(y > 0, 1)", masked_fill(x, y > 0, 1)),
          CASE("x.to(torch.float16)", x.to(float16)),
          CASE("x.to(torch.bfloat16)", x.to(bfloat16)),
          CASE("x.to(torch.bool)", x.to(bool_)),
          CASE("x + y.double()", x + y.to(float64)),
          CASE("x * (y > 0).short()", x * (y > 0).to(int16)),
          UNARY(abs),
          UNARY(sign),
          UNARY(square),
          UNARY(floor),
          UNARY(ceil),
          UNARY(round),
          UNARY(trunc),
          UNARY(sqrt),
          UNARY(rsqrt),
          UNARY(reciprocal),
          UNARY(exp),
          UNARY(exp2),
          UNARY(expm1),
          UNARY(log),
          UNARY(log2),
          UNARY(log10),
          UNARY(log1p),
          UNARY(sin),
          UNARY(cos),
          UNARY(tan),
          UNARY(asin),
          UNARY(acos),
          UNARY(atan),
          UNARY(sinh),
          UNARY(cosh),
          UNARY(tanh),
          UNARY(erf),
          UNARY(asinh),
          UNARY(acosh),
          UNARY(atanh),
          UNARY(erfc),
          UNARY(lgamma),
          UNARY(digamma),
          CASE("torch.erfinv(x / 8)", erfinv(true_divide(x, 8))),
          CASE("torch.erfinv(x)", erfinv(x)),
          BINARY(hypot),
          BINARY(logaddexp),
          BINARY(copysign),
          CASE("torch.addcmul(y, x, y)", fma(x, y, y)),
          CASE("F.logsigmoid(x)", log_sigmoid(x)),
          LAYER(mish),
          UNARY(isnan),
          UNARY(isinf),
          UNARY(isfinite),
          UNARY(sigmoid),
          LAYER(relu),
          LAYER(relu6),
          LAYER(hardtanh),
          LAYER(hardsigmoid),
          LAYER(hardswish),
          LAYER(hardshrink),
          LAYER(softshrink),
          LAYER(leaky_relu),
          LAYER(elu),
          LAYER(softplus),
          LAYER(silu),
          LAYER(gelu),
          CASE("F.gelu(x, approximate='tanh')", gelu(x, {.approximate = true}))};
}

std::vector<Case> reducing() {
  return {
      UNARY(sum),
      UNARY(mean),
      UNARY(argmax),
      ALONG(sum),
      ALONG(prod),
      ALONG(mean),
      ALONG(logsumexp),
      ALONG(any),
      ALONG(all),
      ALONG(amax),
      ALONG(amin),
      ALONG(argmax),
      ALONG(argmin),
      ALONG(var),
      ALONG(softmax),
      ALONG(log_softmax),
      ALONG(cumsum),
      ALONG(cumprod),
      CASE("torch.cumprod(x.abs(), 1)", cumprod(abs(x), 1)),
      CASE("torch.std(x, 0)", stddev(x, 0)),
      CASE("x.max(0).values", max_with_indices(x, 0).values),
      CASE("x.min(0).indices", min_with_indices(x, 0).indices),
      CASE("x.cummax(0).values", cummax(x, 0).values),
      CASE("x.cummin(0).indices", cummin(x, 0).indices),
      CASE("x.sort(stable=True).values", sort(x).values),
      CASE("x.sort(stable=True, descending=True).indices", sort(x, {.descending = true}).indices),
      CASE("x.detach().topk(3).values", topk(detach(x), 3).values),
      CASE("F.layer_norm(x, x.shape[1:], y[0], y[1])",
           layer_norm(x, {.weight = y(0), .bias = y(1)})),
      CASE("F.rms_norm(x, x.shape[1:], y[0], 1e-5)", rms_norm(x, {.weight = y(0)})),
      LOSS(l1_loss),
      LOSS(mse_loss),
      LOSS(huber_loss),
      LOSS(smooth_l1_loss),
      LOSS(binary_cross_entropy_with_logits),
      CASE("F.cross_entropy(x, at[0])", cross_entropy(x, at(x)(0))),
      CASE("F.cross_entropy(x, at[0], ignore_index=1, label_smoothing=0.1)",
           cross_entropy(x, at(x)(0), {.ignore_index = 1, .label_smoothing = 0.1})),
      BINARY(matmul),
      CASE("x @ y[0]", matmul(x, y(0))),
      CASE("F.conv2d(image(x), filter(y, 1), y[0, :2], 2, 1)",
           conv2d(image(x), filter(y, 1),
                  {.bias = y(0, Slice{0, 2}), .stride = {2}, .padding = {1}})),
      CASE("F.conv2d(image(x), filter(y, 2), dilation=2, groups=2)",
           conv2d(image(x), filter(y, 2), {.dilation = {2}, .groups = 2})),
      CASE("F.max_pool2d(image(x), 3, 2, 1)",
           max_pool2d(image(x), {3}, {.stride = {2}, .padding = {1}})),
      CASE("F.avg_pool2d(image(x), 3, 2, 1)",
           avg_pool2d(image(x), {3}, {.stride = {2}, .padding = {1}}))};
}

std::vector<Case> moving() {
  return {
      CASE("F.pad(x, (1, -2, 0, 3), value=1)", pad(x, {1, -2, 0, 3}, PadMode::constant, 1)),
      CASE("F.pad(image(x), (3, 1, 2, 0), 'replicate')",
           pad(image(x), {3, 1, 2, 0}, PadMode::replicate)),
      CASE("F.pad(image(x), (3, 1, 2, 0), 'reflect')",
           pad(image(x), {3, 1, 2, 0}, PadMode::reflect)),
      CASE("F.pad(image(x), (3, 1, 2, 0), 'circular')",
           pad(image(x), {3, 1, 2, 0}, PadMode::circular)),
      CASE("x.T", transpose(x)),
      CASE("image(x).permute(2, 0, 3, 1).squeeze()", squeeze(permute(image(x), {2, 0, 3, 1}))),
      CASE("x.unsqueeze(1).expand(-1, 2, -1).flatten(1)",
           flatten(expand(unsqueeze(x, 1), {x.shape()[0], 2, x.shape()[1]}), 1)),
      CASE("x.flip(0)", flip(x, 0)),
      CASE("x.roll(-3, 1)", roll(x, -3, 1)),
      CASE("x.repeat(2, 3)", repeat(x, {2, 3})),
      CASE("x.unfold(1, 3, 2)", unfold(x, 1, 3, 2)),
      ALONG(tril),
      ALONG(triu),
      CASE("x[-3, 1:-1:2]", x(-3, Slice{1, -1, 2})),
      CASE("x.split(5)[-1]", split(x, 5).back()),
      CASE("x.slice_scatter(y[:2], 0, 1, 5, 2)", slice_assign(x, {Slice{1, 5, 2}}, y(Slice{0, 2}))),
      CASE("torch.cat([x, y], 1)", cat({x, y}, 1)),
      CASE("torch.stack([x, y], 1)", stack({x, y}, 1)),
      CASE("x.gather(0, at)", gather(x, 0, at(x))),
      CASE("x.index_select(1, at[0])", index_select(x, 1, at(x)(0))),
      CASE("F.embedding(at, x)", embedding(at(x), x)),
      CASE("x.scatter_add(1, at, y)", scatter_add(x, 1, at(x), y)),
      CASE("x.index_add(0, at[0], y)", index_add(x, 0, at(x)(0), y)),
      CASE("x.scatter_reduce(1, at, y, 'prod')", scatter(x, 1, at(x), y, Combine::mul)),
      CASE("x.scatter_reduce(1, at, y, 'amax')", scatter(x, 1, at(x), y, Combine::max)),
      CASE("x.scatter_reduce(1, at, y, 'amin')", scatter(x, 1, at(x), y, Combine::min))};
}

// The same numbers with channels and one, two or three axes.
Tensor signal(const Tensor& x) { return reshape(x, {2, 4, 32}); }
Tensor volume(const Tensor& x) { return reshape(x, {1, 2, 4, 4, 8}); }
Tensor part(const Tensor& y, const Shape& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return reshape(flatten(y)(Slice{0, count}), shape);
}

// PyTorch crashes at a point that is NaN. These points lie at exact places in every dtype, and many
// of them on a pixel or halfway between two.
Tensor grid(const Tensor& y, const Shape& shape) {
  return part(where(isfinite(y), y + detach(round(y * 8) / 8 - y), 1), shape) / 4;
}

std::vector<Case> layers() {
  return {
      CASE("F.linear(x, y[:5], y[5, :5])", linear(x, y(Slice{0, 5}), {y(5, Slice{0, 5})})),
      CASE("torch.einsum('ij,kj,kk->ik', x, y, y)", einsum("ij,kj,kk->ik", {x, y, y})),
      CASE("attend(volume(x)[0] / 4, volume(y)[0, :, :2], volume(y)[0, :, 2:], is_causal=True, "
           "enable_gqa=True)",
           attention(volume(x)(0) / 4, volume(y)(0, Slice{}, Slice{0, 2}),
                     volume(y)(0, Slice{}, Slice{2}), {.causal = true})),
      CASE("attend(x, y, y, at > 1, scale=0.03125)",
           attention(x, y, y, {.mask = at(x) > 1, .scale = 0.03125})),
      CASE("attend(x / 8, y, x, y)", attention(x / 8, y, x, {.mask = y})),
      CASE("F.conv1d(signal(x), part(y, 6, 2, 3), None, 2, 3, 2, 2)",
           conv1d(signal(x), part(y, {6, 2, 3}),
                  {.stride = 2, .padding = 3, .dilation = 2, .groups = 2})),
      CASE("F.conv3d(volume(x), part(y, 3, 2, 2, 3, 2), y[9, :3], padding=(1, 0, 1))",
           conv3d(volume(x), part(y, {3, 2, 2, 3, 2}),
                  {.bias = y(9, Slice{0, 3}), .padding = {1, 0, 1}})),
      CASE("F.conv_transpose1d(signal(x), part(y, 4, 3, 3), None, 1, 2, 1, 2, 3)",
           conv_transpose1d(signal(x), part(y, {4, 3, 3}),
                            {.padding = 2, .output_padding = 1, .dilation = 3, .groups = 2})),
      CASE("F.conv_transpose2d(image(x), part(y, 2, 3, 4, 3), y[9, :3], (2, 3), 1, (1, 2))",
           conv_transpose2d(image(x), part(y, {2, 3, 4, 3}),
                            {y(9, Slice{0, 3}), {2, 3}, 1, {1, 2}})),
      CASE("F.conv_transpose3d(volume(x), part(y, 2, 1, 2, 2, 2), stride=(1, 2, 3))",
           conv_transpose3d(volume(x), part(y, {2, 1, 2, 2, 2}), {.stride = {1, 2, 3}})),
      CASE("F.max_pool1d(signal(x), 3, 2, 1, 2, True)",
           max_pool1d(signal(x), {3}, {2, 1, 2, true})),
      CASE("F.max_pool3d(volume(x), 3, 2, ceil_mode=True)",
           max_pool3d(volume(x), {3}, {.stride = 2, .ceil_mode = true})),
      CASE("F.avg_pool1d(signal(x), 4, 3, 2, True)", avg_pool1d(signal(x), {4}, {3, 2, 1, true})),
      CASE("F.avg_pool2d(image(x), 3, 2, 1, True, False)",
           avg_pool2d(image(x), {3}, {2, 1, 1, true, false})),
      CASE("F.avg_pool3d(volume(x), (2, 3, 3), 2, 1, True)",
           avg_pool3d(volume(x), {2, 3, 3}, {2, 1, 1, true})),
      CASE("F.max_pool2d(image(x), 5, 1, 2)", max_pool2d(image(x), {5}, {1, 2})),
      CASE("F.avg_pool2d(image(x), 5, 1, 2, True, False)",
           avg_pool2d(image(x), {5}, {1, 2, 1, true, false})),
      CASE("F.adaptive_avg_pool2d(image(x), (3, 21))", adaptive_avg_pool2d(image(x), {3, 21})),
      CASE("F.adaptive_avg_pool2d(image(x), 4)", adaptive_avg_pool2d(image(x), {4})),
      CASE("F.group_norm(x, 2, y[0], y[1])", group_norm(x, 2, {y(0), y(1)})),
      CASE("F.batch_norm(x, y[2].detach(), y[3].detach().abs(), y[0], y[1])",
           batch_norm(x, detach(y(2)), abs(detach(y(3))), {y(0), y(1)})),
      CASE("F.batch_norm(x, None, None, y[0], y[1], True)",
           batch_norm_training(x, {y(0), y(1)}).values),
      CASE("x[at[0], at[:, :1]]", x(at(x)(0), at(x)(Slice{}, Slice{0, 1}))),
      CASE("signal(x)[at[0] % 2, 1:, at[1]]", signal(x)(at(x)(0) % 2, Slice{1}, at(x)(1))),
      CASE("torch.searchsorted(x.sort().values, y)", searchsorted(sort(x).values, y)),
      CASE("torch.searchsorted(x[0].sort().values, y, right=True)",
           searchsorted(sort(x(0)).values, y, {true})),
      UNARY(nonzero),
      CASE("x.masked_select(y[0] > 0)", masked_select(x, y(0) > 0)),
      CASE("x.detach().unique()", unique(x).values),
      CASE("x.unique(return_inverse=True)[1]", unique(x).inverse),
      CASE("x.unique(return_counts=True)[1]", unique(x).counts)};
}

// Each option with each value of the others.
std::vector<Case> with_options() {
  std::vector<Case> cases;
  const auto add = [&](auto ours, const auto&... in_torch) {
    std::ostringstream text;
    (text << ... << in_torch);
    cases.push_back({text.str(), ours});
  };
  using X = const Tensor&;
  for (const double order : {0.0, 0.5, 1.0, 2.0, 3.0, -1.0, double{INFINITY}, -double{INFINITY}}) {
    add([=](X x, X) { return vector_norm(x, 1, {order}); }, "torch.linalg.vector_norm(x, float('",
        order, "'), 1)");
  }
  add([](X x, X) { return interpolate(signal(x), {45}); }, "F.interpolate(signal(x), 45)");
  add([](X x, X) { return interpolate(volume(x), {8, 3, 5}); },
      "F.interpolate(volume(x), (8, 3, 5))");

  const std::array names{"nearest", "bilinear", "bicubic"};
  for (const bool corners : {false, true}) {
    const InterpolateOptions linear{Interpolation::linear, corners};
    const char* aligned = corners ? ", align_corners=True" : ", align_corners=False";
    add([=](X x, X) { return interpolate(signal(x), {1}, linear); },
        "F.interpolate(signal(x), 1, mode='linear'", aligned, ")");
    add([=](X x, X) { return interpolate(volume(x), {7, 3, 11}, linear); },
        "F.interpolate(volume(x), (7, 3, 11), mode='trilinear'", aligned, ")");
    add(
        [=](X x, X y) {
          return grid_sample(volume(x), grid(y, {1, 2, 3, 4, 3}), {.align_corners = corners});
        },
        "F.grid_sample(volume(x), grid(y, 1, 2, 3, 4, 3)", aligned, ")");
    for (const int number : {0, 1, 2}) {
      const auto mode = static_cast<Interpolation>(number);
      for (const auto& [padding, name] : {std::pair(PadMode::constant, "zeros"),
                                          {PadMode::replicate, "border"},
                                          {PadMode::reflect, "reflection"}}) {
        add(
            [=](X x, X y) {
              return grid_sample(image(x), grid(y, {1, 9, 14, 2}), {mode, padding, corners});
            },
            "F.grid_sample(image(x), grid(y, 1, 9, 14, 2), '", names[number], "', '", name, "'",
            aligned, ")");
      }
      for (const bool antialias : {false, true}) {
        if (mode == Interpolation::nearest) continue;
        add([=](X x, X) { return interpolate(image(x), {19, 5}, {mode, corners, antialias}); },
            "F.interpolate(image(x), (19, 5), mode='", names[number], "'", aligned,
            ", antialias=", antialias ? "True)" : "False)");
      }
    }
  }
  return cases;
}

// Of a few values that every float holds exactly.
Tensor cotangent_for(const Tensor& result) {
  return reshape(arange(result.numel()) % 3 + 1, result.shape()).to(result.dtype());
}

void add_results(const Case& each, const Tensors& inputs, std::map<std::string, Tensor>& results) {
  const auto f = [&](const Tensors& both) { return each.ours(both[0], both[1]); };
  const Tensor value = results[each.in_torch] = f(inputs);
  if (value.dtype() < float16 || inputs[0].dtype() < float16) return;
  results["gradients of " + each.in_torch] = stack(vjp(f, inputs, cotangent_for(value)).second);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: ops_for_torch INPUTS RESULTS\n";
    return 2;
  }
  try {
    const auto inputs = load_safetensors(argv[1]);
    std::map<std::string, Tensor> results;
    for (const std::vector<Case>& cases :
         {elementwise(), reducing(), moving(), layers(), with_options()}) {
      for (const Case& each : cases) {
        try {
          add_results(each, {inputs.at("x"), inputs.at("y")}, results);
        } catch (const ArgumentError&) {
          std::cout << each.in_torch << "\n";
        }
      }
    }
    save_safetensors(argv[2], results);
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
