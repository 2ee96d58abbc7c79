// A model's weights, by the names that its file gives them.
#pragma once

#include <lazyfuse/lazyfuse.h>

#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>

using Weights = std::map<std::string, lazyfuse::Tensor>;

// From one file, or else from the shards that its index names.
inline Weights load_weights(const std::filesystem::path& folder) {
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  return lazyfuse::load_safetensors(exists(index) ? index : folder / "model.safetensors");
}

inline const lazyfuse::Tensor& weight_of(const Weights& weights, const std::string& name) {
  const auto found = weights.find(name);
  if (found == weights.end()) throw std::runtime_error("the weights lack " + name);
  return found->second;
}
