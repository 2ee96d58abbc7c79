// The JSON files that come with a model.
#pragma once

#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <stdexcept>

// Returns `use` of a file's JSON.
auto read_json(const std::filesystem::path& path, auto use) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open " + path.string());
  try {
    return use(nlohmann::json::parse(file));
  } catch (const nlohmann::json::exception& error) {
    throw std::runtime_error(path.string() + " is not this model's: " + error.what());
  }
}
