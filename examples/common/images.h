// Photographs as tensors.
#pragma once

#include <lazyfuse/lazyfuse.h>
#include <stb_image.h>
#include <stb_image_write.h>

#include <filesystem>
#include <memory>
#include <span>
#include <stdexcept>

// Grey or RGB in [0, 1], as [channel, row, column]. Alpha is dropped.
inline lazyfuse::Tensor read_image(const std::filesystem::path& path) {
  using namespace lazyfuse;
  int width = 0, height = 0, stored = 0;
  const std::unique_ptr<uint16_t, void (*)(void*)> pixels(
      stbi_load_16(path.c_str(), &width, &height, &stored, 0), stbi_image_free);
  if (!pixels) {
    throw std::runtime_error("cannot read " + path.string() + ": " +
                             (exists(path) ? stbi_failure_reason() : "no such file"));
  }
  const std::span values(pixels.get(), static_cast<size_t>(height) * width * stored);
  const Tensor image = permute(from_data(values, {height, width, stored}), {2, 0, 1});
  return image(Slice{0, stored < 3 ? 1 : 3}).to(float32) / 65535;
}

inline void write_png(const std::filesystem::path& path, const lazyfuse::Tensor& image) {
  using namespace lazyfuse;
  const auto pixels = round(permute(image, {1, 2, 0}) * 255).to_vector<uint8_t>();  // Saturates.
  const Shape& shape = image.shape();
  if (stbi_write_png(path.c_str(), shape[2], shape[1], shape[0], pixels.data(), 0) == 0) {
    throw std::runtime_error("cannot write " + path.string());
  }
}
