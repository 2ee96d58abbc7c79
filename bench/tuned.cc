// The kernels that lazyfuse was tuned on.
#include <functional>
#include <numeric>

#include "bench/workloads.h"

namespace lazyfuse::bench {
namespace {

std::function<Tensors()> normals(const std::vector<Shape>& shapes, DType dtype = float32) {
  return [=] {
    Tensors inputs;
    for (const Shape& shape : shapes) inputs.push_back((3 * randn(shape)).to(dtype));
    return inputs;
  };
}

Tensor pad_by_two(const Tensor& x) { return pad(x, {2, 2, 2, 2}, PadMode::replicate); }

Tensor hash_chain(Tensor x) {
  x = (x ^ (x >> 16)) * 0x045D9F3B;
  x = (x ^ (x >> 16)) * 0x045D9F3B;
  return remainder(x ^ (x >> 16), 1009);
}

// One step over GPT-2's parameters. The inputs are their first values, and then their gradients.
Workload adamw(int64_t shrink) {
  std::vector<Shape> shapes = {{50257 / shrink, 768}, {1024, 768}, {768}, {768}};
  const std::vector<Shape> layer = {{768}, {768}, {768, 2304}, {2304}, {768, 768},  {768},
                                    {768}, {768}, {768, 3072}, {3072}, {3072, 768}, {768}};
  for (int i = 0; i < (shrink == 1 ? 12 : 1); ++i) {
    shapes.insert(shapes.end(), layer.begin(), layer.end());
  }
  int64_t elements = 0;
  for (const Shape& shape : shapes) {
    elements += std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  }

  const auto make_inputs = [draw = normals(shapes)] { return leaves(draw(), draw()); };
  const auto step = [optimizer = AdamW(), parameters = Tensors()](const Tensors& in) mutable {
    const auto gradients = in.begin() + std::ssize(in) / 2;
    if (parameters.empty()) parameters.assign(in.begin(), gradients);
    optimizer.step(parameters, Tensors(gradients, in.end()));
    return parameters;
  };
  return {"adamw", 28 * elements, make_inputs, step, /*flops=*/0, /*returns_state=*/true};
}

// Bytes are summed into int32, with the right factor transposed, as cuBLAS likes them best.
Workload product(std::string name, DType dtype, int64_t shrink) {
  const int64_t side = shrink == 1 ? 4096 : 1024;
  const auto job = [dtype](const Tensors& in) {
    if (dtype != int8) return Tensors{matmul(in[0], in[1])};
    return Tensors{matmul(in[0].to(int32), transpose(in[1]).to(int32))};
  };
  return {std::move(name), (dtype == int8 ? 6 : 3 * element_size(dtype)) * side * side,
          normals({{side, side}, {side, side}}, dtype), job, 2 * side * side * side};
}

// A linear layer of GPT-2 in bfloat16, or the gradient of its weight.
Workload layer_product(std::string name, int64_t inputs, int64_t outputs, int64_t shrink,
                       bool is_gradient = false) {
  const int64_t tokens = 16384 / (shrink * shrink);
  const auto job = [is_gradient](const Tensors& in) {
    return Tensors{is_gradient ? matmul(transpose(in[1]), in[0]) : matmul(in[0], transpose(in[1]))};
  };
  const Shape other = is_gradient ? Shape{tokens, outputs} : Shape{outputs, inputs};
  return {std::move(name), 2 * (tokens * (inputs + outputs) + inputs * outputs),
          normals({{tokens, inputs}, other}, bfloat16), job, 2 * tokens * inputs * outputs};
}

}  // namespace

std::vector<Workload> products(int64_t shrink) {
  return {product("matmul_float64", float64, shrink),
          product("matmul_float32", float32, shrink),
          product("matmul_float16", float16, shrink),
          product("matmul_bfloat16", bfloat16, shrink),
          product("matmul_int8", int8, shrink),
          layer_product("gpt2_qkv", 768, 2304, shrink),
          layer_product("gpt2_out", 768, 768, shrink),
          layer_product("gpt2_up", 768, 3072, shrink),
          layer_product("gpt2_down", 3072, 768, shrink),
          layer_product("gpt2_logits", 768, 50304, shrink),
          layer_product("gpt2_up_weight", 768, 3072, shrink, true)};
}

std::vector<Workload> tuned(int64_t shrink) {
  const int64_t n = (int64_t{1} << 26) / shrink;
  const int64_t rows = 8192 / shrink;
  const Shape square = {rows, 8192};
  const Shape image = {16 / shrink, 64, 256, 256};
  const Shape padded = {16 / shrink, 64, 260, 260};
  const int64_t padded_n = padded[0] * 64 * 260 * 260;
  const auto affine = normals({{2 * rows, 4096}, {2 * rows, 4096}, {4096}, {4096}}, bfloat16);
  const Job act_loss = loss_and_gradient(
      [](const Tensor& x, const Tensor& t) { return huber_loss(hardswish(x), t); });

  // `square`, `image` and the inputs of `affine` have n elements too.
  return {
      {"act_loss", 12 * n, normals({{n}, {n}}), act_loss},
      {"act_pad_loss", 8 * n + 4 * padded_n, normals({image, padded}),
       loss_and_gradient([](const Tensor& x, const Tensor& t) {
         return smooth_l1_loss(pad_by_two(hardswish(x)), t);
       })},
      {"pad_vjp", 8 * n + 8 * padded_n, normals({padded, image}),
       value_and_vjp([](const Tensors& x) { return pad_by_two(x[0]); })},
      {"affine_act_vjp", 8 * n, affine,
       value_and_vjp([](const Tensors& x) { return hardswish(x[0] * x[1] + x[2]); })},
      {"layer_norm_vjp", 8 * n, affine, value_and_vjp([](const Tensors& x) {
         return layer_norm(x[0], {.weight = x[1], .bias = x[2]});
       })},
      {"softmax", 8 * n, normals({square}),
       [](const Tensors& in) { return Tensors{softmax(in[0])}; }},
      {"cross_entropy", 8 * rows * 50257,
       [=] { return Tensors{3 * randn({rows, 50257}), indices(50257, {rows})}; },
       loss_and_gradient([](const Tensor& x, const Tensor& y) { return cross_entropy(x, y); })},
      {"tile_maps", 8 * n, normals({square, {rows, 1}, {1, 8192}}),
       [](const Tensors& in) { return Tensors{exp((in[0] - in[1]) / 8) * in[2]}; }},
      {"transpose", 8 * n, normals({square}),
       [](const Tensors& in) { return Tensors{transpose(hardswish(in[0]))}; }},
      {"int_hash", 8 * n, [=] { return Tensors{indices(1 << 30, {n})}; },
       [](const Tensors& in) { return Tensors{hash_chain(in[0])}; }},
      {"cumsum", 8 * n, [=] { return Tensors{indices(1 << 30, {n})}; },
       [](const Tensors& in) { return Tensors{cumsum(in[0] & 3, -1, {.dtype = int32})}; }},
      {"argmax", 4 * n, normals({square}),
       [](const Tensors& in) { return Tensors{argmax(abs(in[0]), -1)}; }},
      product("matmul", float32, shrink),
      {"topk", 4 * n, normals({square}),
       [](const Tensors& in) {
         auto [values, indices] = topk(in[0], 16);
         return Tensors{std::move(values), std::move(indices)};
       }},
      {"scatter_add", 8 * n,
       [=] { return Tensors{indices(1, {4096}), indices(4096, {n}), indices(8, {n})}; },
       [](const Tensors& in) { return Tensors{scatter_add(in[0], 0, in[1], in[2])}; }},
      adamw(shrink),
      {"small", 12 * 1024, normals({{1024}, {1024}}), act_loss},
  };
}

}  // namespace lazyfuse::bench
