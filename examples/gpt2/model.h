// GPT-2's forward pass: on whole texts to train, or with a cache of each layer's keys and values.
#pragma once

#include <lazyfuse/lazyfuse.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "common/weights.h"

class Gpt2 {
  using Tensor = lazyfuse::Tensor;

 public:
  struct Config {
    int layers;
    int heads;
    double eps;
  };

  // The text so far.
  struct Cache {
    auto tensors() { return std::tie(keys, values, length); }

    std::vector<Tensor> keys, values;  // For each layer, [heads, capacity, width of a head].
    Tensor length;
  };

  Gpt2(const Weights& file, Config config) : config_(config) {
    for (const auto& [name, tensor] : file) {
      // Some files also hold each layer's mask, and a second copy of the embedding.
      if (name.ends_with(".attn.bias") || name.ends_with(".masked_bias") ||
          name == "lm_head.weight")
        continue;
      const std::string prefix = "transformer.";  // Fine-tuned models have it.
      weights_[name.substr(name.starts_with(prefix) ? prefix.size() : 0)] = tensor;
    }
  }

  auto tensors() { return std::tie(weights_); }

  const Weights& weights() const { return weights_; }

  int64_t capacity() const { return weight("wpe.weight").shape()[0]; }

  Cache empty_cache() const {
    const Tensor& table = weight("wpe.weight");
    const lazyfuse::Shape shape{config_.heads, capacity(), table.shape()[1] / config_.heads};
    const std::vector<Tensor> empty(config_.layers, zeros(shape, {.dtype = table.dtype()}));
    return {.keys = empty, .values = empty, .length = lazyfuse::tensor(0)};
  }

  // How much of the cache is read for a text of that length. New shapes need a new plan, so it
  // grows in steps.
  int64_t span_for(int64_t length) const {
    constexpr int64_t kStep = 128;
    return std::min((length + kStep - 1) / kStep * kStep, capacity());
  }

  // Appends tokens to the text so far, and returns the logits of the one after them.
  Tensor feed(const Tensor& tokens, Cache& cache, int64_t span) const {
    using namespace lazyfuse;
    const Tensor positions = cache.length + arange(tokens.numel());
    cache.length += tokens.numel();
    const DType dtype = weight("wte.weight").dtype();
    const Tensor x = layers(tokens, positions, dtype, [&](int layer, const Tensor& qkv) {
      return attend(qkv, positions, cache.keys[layer], cache.values[layer], span);
    });
    return matmul(weight("wte.weight"), norm(x(-1), "ln_f"));
  }

  // Of [texts, positions]: how badly each token is foreseen from those before it. Products take
  // their factors in `dtype`.
  Tensor loss(const Tensor& texts, lazyfuse::DType dtype) const {
    using namespace lazyfuse;
    const int64_t count = texts.shape()[0];
    const int64_t length = texts.shape()[1] - 1;
    const auto attend_all = [&](int /*layer*/, const Tensor& qkv) {
      const Tensor parts =
          permute(reshape(qkv, {count, length, 3, config_.heads, -1}), {2, 0, 3, 1, 4});
      const Tensor mixed = attention(parts(0), parts(1), parts(2), {.causal = true});
      return reshape(transpose(mixed, 1, 2), {count, length, -1});
    };
    const Tensor x = layers(texts(Slice{}, Slice{0, length}), arange(length), dtype, attend_all);
    const Tensor logits = linear(norm(x, "ln_f").to(dtype), weight("wte.weight").to(dtype));
    return cross_entropy(logits.to(float32), texts(Slice{}, Slice{1}));
  }

 private:
  const Tensor& weight(const std::string& name) const { return weight_of(weights_, name); }

  Tensor layers(const Tensor& tokens, const Tensor& positions, lazyfuse::DType dtype,
                const std::function<Tensor(int layer, const Tensor& qkv)>& mix) const {
    using namespace lazyfuse;
    const auto dense = [&](const Tensor& x, const std::string& name) {
      return matmul(x.to(dtype), weight(name + ".weight").to(dtype)) +
             weight(name + ".bias").to(dtype);
    };
    Tensor x = embedding(tokens, weight("wte.weight")) + embedding(positions, weight("wpe.weight"));
    for (int layer = 0; layer < config_.layers; ++layer) {
      const std::string h = "h." + std::to_string(layer);
      x += dense(mix(layer, dense(norm(x, h + ".ln_1"), h + ".attn.c_attn")), h + ".attn.c_proj");
      const Tensor hidden = dense(norm(x, h + ".ln_2"), h + ".mlp.c_fc");
      x += dense(gelu(hidden, {.approximate = true}), h + ".mlp.c_proj");
    }
    return x;
  }

  Tensor norm(const Tensor& x, const std::string& name) const {
    return layer_norm(
        x,
        {.weight = weight(name + ".weight"), .bias = weight(name + ".bias"), .eps = config_.eps});
  }

  Tensor attend(const Tensor& qkv, const Tensor& positions, Tensor& all_keys, Tensor& all_values,
                int64_t span) const {
    using namespace lazyfuse;
    const int64_t count = positions.numel();
    const Tensor parts = permute(reshape(qkv, {count, 3, config_.heads, -1}), {1, 2, 0, 3});
    // Nothing else holds the old cache, so these write into its memory.
    all_keys = slice_assign(all_keys, {Slice{}, positions}, parts(1));
    all_values = slice_assign(all_values, {Slice{}, positions}, parts(2));
    const Tensor keys = all_keys(Slice{}, Slice{0, span});
    const Tensor values = all_values(Slice{}, Slice{0, span});
    const Tensor scores = matmul(parts(0), transpose(keys)) / std::sqrt(keys.shape()[-1]);
    const Tensor is_later = arange(span) > positions(Slice{}, newaxis);
    const Tensor shares =
        softmax(masked_fill(scores, is_later, -std::numeric_limits<double>::infinity()));
    return reshape(transpose(matmul(shares, values), 0, 1), {count, -1});
  }

  Config config_;
  Weights weights_;
};
