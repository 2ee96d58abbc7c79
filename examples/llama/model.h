// A Llama's forward pass, with a cache of each layer's keys and values.
#pragma once

#include <lazyfuse/lazyfuse.h>

#include <string>
#include <vector>

#include "common/weights.h"
#include "matrix.h"

class Llama {
  using Tensor = lazyfuse::Tensor;

 public:
  struct Config {
    int64_t layers;
    int64_t heads;
    int64_t key_heads;
    int64_t width;  // Of a head.
    double eps;
    double rope_theta;
  };

  // The text so far.
  struct Cache {
    auto tensors() { return std::tie(keys, values, length); }

    std::vector<Tensor> keys, values;  // For each layer, [key heads, capacity, width].
    Tensor length;
  };

  // Small models lose most by four bits in their embeddings, so those keep eight.
  Llama(const Weights& file, Config config, Storage storage)
      : config_(config),
        dtype_(storage == Storage::bfloat16 ? lazyfuse::bfloat16 : lazyfuse::float32),
        last_norm_(weight_of(file, "model.norm.weight")) {
    const Storage of_tables = storage == Storage::int4 ? Storage::int8 : storage;
    tables_.emplace_back(weight_of(file, "model.embed_tokens.weight"), of_tables);
    if (file.contains("lm_head.weight")) tables_.emplace_back(file.at("lm_head.weight"), of_tables);
    for (int64_t number = 0; number < config.layers; ++number) {
      const auto weight = [&](const char* name) {
        return weight_of(file, "model.layers." + std::to_string(number) + '.' + name + ".weight");
      };
      // Products of one input are one product.
      const Tensor qkv = lazyfuse::cat(
          {weight("self_attn.q_proj"), weight("self_attn.k_proj"), weight("self_attn.v_proj")});
      const Tensor gate_and_up = lazyfuse::cat({weight("mlp.gate_proj"), weight("mlp.up_proj")});
      layers_.push_back({weight("input_layernorm"),
                         {qkv, storage},
                         {weight("self_attn.o_proj"), storage},
                         weight("post_attention_layernorm"),
                         {gate_and_up, storage},
                         {weight("mlp.down_proj"), storage}});
    }
  }

  auto tensors() { return std::tie(tables_, layers_, last_norm_); }

  Cache empty_cache(int64_t capacity) const {
    const Tensor empty =
        lazyfuse::zeros({config_.key_heads, capacity, config_.width}, {.dtype = dtype_});
    const std::vector<Tensor> all(config_.layers, empty);
    return {.keys = all, .values = all, .length = lazyfuse::tensor(0)};
  }

  // Appends tokens to the text so far, and returns the logits of the one after them. Attention
  // reads the first `span` positions of the cache.
  Tensor feed(const Tensor& tokens, Cache& cache, int64_t span) const {
    using namespace lazyfuse;
    const Tensor positions = cache.length + arange(tokens.numel());
    cache.length += tokens.numel();
    const Tensor exponents = arange(0, config_.width, 2, {.dtype = float32}) / config_.width;
    const Tensor angles = unsqueeze(positions, 1) / pow(config_.rope_theta, exponents);
    const Turns turns{cos(angles).to(dtype_), sin(angles).to(dtype_)};
    const Tensor is_seen = arange(span) <= unsqueeze(positions, 1);

    Tensor x = tables_.front().rows(tokens);
    for (size_t number = 0; number < layers_.size(); ++number) {
      const Layer& layer = layers_[number];
      const Tensor heads = transpose(
          reshape(layer.qkv(norm(x, layer.first_norm)), {tokens.numel(), -1, config_.width}), 0, 1);
      const int64_t first_value = config_.heads + config_.key_heads;
      const Tensor turned = turns.of(heads(Slice{0, first_value}));
      // Nothing else holds the old cache, so these write into its memory.
      Tensor& keys = cache.keys[number];
      Tensor& values = cache.values[number];
      keys = slice_assign(keys, {Slice{}, positions}, turned(Slice{config_.heads}));
      values = slice_assign(values, {Slice{}, positions}, heads(Slice{first_value}));
      const Tensor mixed = attention(turned(Slice{0, config_.heads}), keys(Slice{}, Slice{0, span}),
                                     values(Slice{}, Slice{0, span}), {.mask = is_seen});
      x += layer.out(flatten(transpose(mixed, 0, 1), 1));

      const Tensor both = layer.gate_and_up(norm(x, layer.second_norm));
      const std::vector<Tensor> halves = split(both, both.shape()[1] / 2, 1);
      x += layer.down(silu(halves[0]) * halves[1]);
    }
    return tables_.back()(norm(x(-1), last_norm_));
  }

 private:
  struct Layer {
    auto tensors() { return std::tie(first_norm, qkv, out, second_norm, gate_and_up, down); }

    Tensor first_norm;
    Matrix qkv;
    Matrix out;
    Tensor second_norm;
    Matrix gate_and_up;
    Matrix down;
  };

  // A rotary embedding turns each pair of a head's numbers by an angle that grows with the
  // position.
  struct Turns {
    Tensor of(const Tensor& heads) const {
      const std::vector<Tensor> halves = split(heads, cosines.shape()[1], 2);
      return lazyfuse::cat(
          {halves[0] * cosines - halves[1] * sines, halves[1] * cosines + halves[0] * sines}, 2);
    }

    Tensor cosines;
    Tensor sines;
  };

  Tensor norm(const Tensor& x, const Tensor& weight) const {
    return rms_norm(x, {.weight = weight, .eps = config_.eps});
  }

  Config config_;
  lazyfuse::DType dtype_;
  std::vector<Matrix> tables_;  // The embeddings, and then the last layer's weights if they differ.
  std::vector<Layer> layers_;
  Tensor last_norm_;
};
