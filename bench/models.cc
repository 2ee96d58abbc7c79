// Layers, whole models and loops, as users would write them.
#include <cmath>
#include <utility>

#include "bench/workloads.h"

namespace lazyfuse::bench {
namespace {

Tensor linear(const Tensor& x, const Tensor& weight) { return matmul(x, transpose(weight)); }

Tensor causal_attention(const Tensor& queries, const Tensor& keys, const Tensor& values) {
  const Tensor position = arange(queries.shape()[-2], {.dtype = int32});
  const Tensor scores = matmul(queries, transpose(keys)) * (1 / std::sqrt(queries.shape()[-1]));
  return matmul(softmax(masked_fill(scores, position > position(Slice{}, newaxis), -INFINITY)),
                values);
}

// ---- Layers

// The inputs are a cotangent, and the layer's arguments.
Workload layer(const char* name, Tensor (*f)(const Tensors&), const std::vector<Shape>& shapes) {
  const auto make_inputs = [shapes] {
    Tensors inputs;
    for (const Shape& shape : shapes) inputs.push_back(halves(shape));
    return inputs;
  };
  return {.name = name,
          .fewest_bytes = 0,
          .make_inputs = make_inputs,
          .job = value_and_vjp(f),
          .check = {.tolerance = 0x1p-7, .on_cpu = false}};
}

Tensor attention_layer(const Tensors& x) { return causal_attention(x[0], x[1], x[2]); }

Tensor attention_op(const Tensors& x) { return attention(x[0], x[1], x[2], {.causal = true}); }

Tensor mlp_layer(const Tensors& x) {
  return linear(gelu(linear(x[0], x[1]) + x[2], {.approximate = true}), x[3]) + x[4] + x[0];
}

Tensor conv_layer(const Tensors& x) { return relu(conv2d(x[0], x[1], {.padding = {1}})); }

// ---- Training steps

// A model asks for its parameters in order, each by its shape.
using Take = std::function<Tensor(const Shape&)>;
using Loss = std::function<Tensor(const Take& take, const Tensor& x, const Tensor& y)>;

// One step of AdamW. The inputs are x, y and the parameters' first values. A check also sees the
// running means of all the gradients, as one vector. Its learning rate is 0, since Adam's first
// step follows the sign of a gradient, however much of that is rounding.
Job training_step(const Loss& loss, bool is_checked, bool is_compiled) {
  const auto step = [loss](Tensors& parameters, AdamW& optimizer, const Tensor& x,
                           const Tensor& y) {
    const auto [value, gradients] = value_and_grad([&](const Tensors& all) {
      auto next = all.begin();
      return loss([&](const Shape&) { return *next++; }, x, y);
    })(parameters);
    optimizer.step(parameters, gradients);
    return value;
  };
  return [=, replay = compile(step), optimizer = AdamW({.lr = is_checked ? 0 : 1e-3}),
          parameters = Tensors()](const Tensors& in) mutable {
    if (parameters.empty()) parameters.assign(in.begin() + 2, in.end());
    const Tensor value = is_compiled ? replay(parameters, optimizer, in[0], in[1])
                                     : step(parameters, optimizer, in[0], in[1]);
    if (!is_checked) return Tensors{value};
    Tensors means;
    for (const auto& [key, tensor] : optimizer.state()) {
      if (key.starts_with("mean.")) means.push_back(flatten(tensor));
    }
    return Tensors{value, cat(means)};
  };
}

Workload training(const char* name, const Loss& loss, const std::function<Tensors()>& make_data,
                  double tolerance, const Loss& checked_loss, bool is_compiled = false) {
  const auto make_inputs = [=] {
    const Tensors data = make_data();
    Tensors inputs = data;
    (void)loss([&](const Shape& shape) { return inputs.emplace_back(0.02 * randn(shape)); },
               data[0], data[1]);
    return inputs;
  };
  return {.name = name,
          .fewest_bytes = 0,
          .make_inputs = make_inputs,
          .job = training_step(loss, false, is_compiled),
          .check = {.tolerance = tolerance,
                    .on_cpu = false,
                    .job = training_step(checked_loss, true, is_compiled)}};
}

Tensor gpt2_loss(const Take& take, const Tensor& tokens, const Tensor& targets, int layers) {
  const int64_t batch = tokens.shape()[0];
  const int64_t length = tokens.shape()[1];
  const auto norm = [&](const Tensor& x) {
    return layer_norm(x, {.weight = take({768}), .bias = take({768})}).to(bfloat16);
  };
  const auto dense = [&](const Tensor& x, int64_t outputs) {
    const Tensor weight = take({outputs, x.shape()[-1]}).to(bfloat16);
    return linear(x, weight) + take({outputs}).to(bfloat16);
  };
  const Tensor table = take({50304, 768});
  Tensor x = embedding(tokens, table) + take({length, 768});
  for (int i = 0; i < layers; ++i) {
    const Tensor heads =
        permute(reshape(dense(norm(x), 2304), {batch, length, 3, 12, 64}), {2, 0, 3, 1, 4});
    const Tensor attended = causal_attention(heads(0), heads(1), heads(2));
    x += dense(reshape(transpose(attended, 1, 2), {batch, length, 768}), 768);
    x += dense(gelu(dense(norm(x), 3072), {.approximate = true}), 768);
  }
  const Tensor logits = linear(norm(x), table.to(bfloat16)).to(float32);
  return cross_entropy(reshape(logits, {batch * length, -1}), targets);
}

Tensor resnet50_loss(const Take& take, const Tensor& images, const Tensor& labels) {
  const auto conv = [&](const Tensor& x, int64_t outputs, int64_t size, int64_t stride) {
    const Tensor filters = take({outputs, x.shape()[1], size, size}).to(x.dtype());
    const Tensor y = conv2d(x, filters, {.stride = {stride}, .padding = {size / 2}});
    const Tensor weight = take({outputs});
    return batch_normalised(y, weight, take({outputs}));
  };
  Tensor x = max_pool2d(relu(conv(images, 64, 7, 2)), {3}, {.stride = {2}, .padding = {1}});
  int64_t width = 64;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int block = 0; block < blocks; ++block) {
      const int64_t stride = width > 64 && block == 0 ? 2 : 1;
      const Tensor y =
          conv(relu(conv(relu(conv(x, width, 1, 1)), width, 3, stride)), 4 * width, 1, 1);
      x = relu(y + (block > 0 ? x : conv(x, 4 * width, 1, stride)));
    }
    width *= 2;
  }
  const Tensor logits = matmul(mean(x, {2, 3}), take({2048, 1000}).to(x.dtype()));
  return cross_entropy(logits.to(float32), labels);
}

// In bfloat16, one rounding that falls the other way changes these gradients by half their norm.
// And without fusion, the whole batch would not fit on the GPU.
Tensor resnet50_checked_loss(const Take& take, const Tensor& images, const Tensor& labels) {
  const Slice some{0, 32};
  return resnet50_loss(take, images(some).to(float32), labels(some));
}

Tensors points() { return {randn({256, 16}), randn({256, 1})}; }

Tensor small_mlp_loss(const Take& take, const Tensor& x, const Tensor& y) {
  Tensor h = x;
  for (const int64_t outputs : {64, 64, 64, 1}) {
    h = matmul(h, take({h.shape()[1], outputs}));
    h += take({outputs});
    if (outputs > 1) h = tanh(h);
  }
  return mse_loss(h, y);
}

// ---- One token of a Llama of 1.1 billion parameters, at the last of 512 positions

class Llama {
 public:
  static Tensors make_inputs(int layers) {
    const auto weight = [](const Shape& shape) { return (0.02 * randn(shape)).to(bfloat16); };
    Tensors inputs{tensor({511}),  weight({32000, 2048}), weight({32000, 2048}),
                   halves({2048}), halves({512, 32}),     halves({512, 32})};
    for (int i = 0; i < layers; ++i) {
      inputs.insert(inputs.end(), {halves({2048}), weight({2560, 2048}), weight({2048, 2048}),
                                   halves({2048}), weight({11264, 2048}), weight({2048, 5632}),
                                   halves({4, 512, 64}), halves({4, 512, 64})});
    }
    return inputs;
  }

  auto tensors() { return std::tie(layers_); }

  Tensor logits(const Tensors& in, const Tensor& token) {
    if (layers_.empty()) {
      for (auto x = in.begin() + 6; x != in.end(); x += 8) {
        layers_.push_back({x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7]});
      }
    }
    const Tensor& position = in[0];
    const Tensor cosines = in[4](position);
    const Tensor sines = in[5](position);
    Tensor x = in[1](token);
    for (Layer& layer : layers_) {
      const Tensor heads =
          reshape(linear(rms_norm(x, {.weight = layer.norm1}), layer.qkv), {40, 64});
      const Tensor a = heads(Slice{0, 36}, Slice{0, 32});
      const Tensor b = heads(Slice{0, 36}, Slice{32});
      const Tensor turned = cat({a * cosines - b * sines, a * sines + b * cosines}, 1);
      layer.keys = slice_assign(layer.keys, {Slice{}, position}, turned(Slice{32}, newaxis));
      layer.values = slice_assign(layer.values, {Slice{}, position}, heads(Slice{36}, newaxis));

      const Tensor queries = reshape(turned(Slice{0, 32}), {4, 8, 64});
      const Tensor scores = matmul(queries, transpose(layer.keys)).to(float32) * 0.125;
      const Tensor shares = softmax(masked_fill(scores, arange(512) > position, -INFINITY));
      x += linear(reshape(matmul(shares.to(bfloat16), layer.values), {1, -1}), layer.out);
      const Tensor h = linear(rms_norm(x, {.weight = layer.norm2}), layer.up);
      x += linear(silu(h(Slice{}, Slice{0, 5632})) * h(Slice{}, Slice{5632}), layer.down);
    }
    return linear(rms_norm(x, {.weight = in[3]}), in[2]);
  }

 private:
  struct Layer {
    auto tensors() { return std::tie(norm1, qkv, out, norm2, up, down, keys, values); }

    Tensor norm1, qkv, out, norm2, up, down, keys, values;
  };

  std::vector<Layer> layers_;
};

// A check keeps to one token, since a rounding can decide which comes next.
Workload llama_decode(int layers) {
  const auto decode = [model = Llama(), token = Tensor()](const Tensors& in) mutable {
    token = argmax(model.logits(in, token.defined() ? token : tensor({1})), 1);
    return Tensors{token};
  };
  const auto logits = [model = Llama()](const Tensors& in) mutable {
    const Tensor result = model.logits(in, tensor({1}));
    eval(result);
    return Tensors{result};
  };
  return {.name = "llama_decode",
          .fewest_bytes = 0,
          .make_inputs = [=] { return Llama::make_inputs(layers); },
          .job = decode,
          .check = {.tolerance = 0.05, .on_cpu = false, .job = logits},
          .is_read_back = true};
}

// The same through `compile`.
Workload llama_replay(int layers) {
  const auto next = compile([](Llama& model, const Tensors& in, const Tensor& token) {
    return argmax(model.logits(in, token), 1);
  });
  Workload workload = llama_decode(layers);
  workload.name = "llama_replay";
  workload.job = [next, model = Llama(), token = Tensor()](const Tensors& in) mutable {
    token = next(model, in, token.defined() ? token : tensor({1}));
    return Tensors{token};
  };
  const auto logits =
      compile([](Llama& model, const Tensors& in) { return model.logits(in, tensor({1})); });
  workload.check.job = [logits, model = Llama()](const Tensors& in) mutable {
    return Tensors{logits(model, in)};
  };
  return workload;
}

}  // namespace

std::vector<Workload> models(int64_t shrink) {
  const bool is_full = shrink == 1;
  const Shape narrow_heads{is_full ? 16 : 1, 12, 1024, 64};
  const Shape wide_heads{is_full ? 2 : 1, is_full ? 16 : 1, 4096, 128};
  const Shape tokens{is_full ? 16384 : 256, 768};
  const Shape images{is_full ? 128 : 2, 128, 28, 28};

  const auto gpt2 = [=](const Take& take, const Tensor& x, const Tensor& y) {
    return gpt2_loss(take, x, y, is_full ? 12 : 2);
  };
  const auto text = [batch = is_full ? 16 : 1, length = is_full ? 1024 : 128] {
    return Tensors{randint(0, 50257, {batch, length}), randint(0, 50257, {batch * length})};
  };
  const auto photos = [=, count = images[0]] {
    return Tensors{randn({count, 3, 224, 224}, {.dtype = is_full ? bfloat16 : float32}),
                   randint(0, 1000, {count})};
  };

  return {
      layer("attention_64", attention_layer, std::vector(4, narrow_heads)),
      layer("attention_128", attention_layer, std::vector(4, wide_heads)),
      layer("attention_op_64", attention_op, std::vector(4, narrow_heads)),
      layer("attention_op_128", attention_op, std::vector(4, wide_heads)),
      layer("mlp", mlp_layer, {tokens, tokens, {3072, 768}, {3072}, {768, 3072}, {768}}),
      layer("conv3x3", conv_layer, {images, images, {128, 128, 3, 3}}),
      training("gpt2_train", gpt2, text, 0.05, gpt2),
      training("resnet50_train", resnet50_loss, photos, 0.05, resnet50_checked_loss),
      llama_decode(is_full ? 22 : 2),
      training("small_mlp_train", small_mlp_loss, points, 2e-5, small_mlp_loss),
      wave_grad(is_full ? 1024 : 256),
  };
}

std::vector<Workload> replays(int64_t shrink) {
  const bool is_full = shrink == 1;
  Workload small = tuned(shrink).back();
  small.name = "small_replay";
  small.job = compile(small.job);
  return {
      small,
      training("small_mlp_replay", small_mlp_loss, points, 2e-5, small_mlp_loss, true),
      llama_replay(is_full ? 22 : 2),
      wave_scan(is_full ? 1024 : 256),
      greeks_scan(),
  };
}

}  // namespace lazyfuse::bench
