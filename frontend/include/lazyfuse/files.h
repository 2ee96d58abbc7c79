/// Tensors in NumPy's .npy and .npz files, and in safetensors files.
///
/// A loader has finished with the file when it returns. A saver evaluates, waits, and replaces the
/// file in one step, so a save that fails leaves the old file whole.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "lazyfuse/tensor.h"

namespace lazyfuse {

/// A file cannot be read or written, or is truncated, inconsistent or of another format. The
/// message names the path and the cause.
struct FileError : Error {
  using Error::Error;
};

struct LoadOptions {
  /// `default_device()` unless given.
  std::optional<Device> device{};
};

/// Reads an array of bools, integers or floats, of either byte order, in C or Fortran order.
Tensor load_npy(const std::filesystem::path& path, LoadOptions options = {});

/// NumPy has no bfloat16, so that dtype throws ArgumentError.
void save_npy(const std::filesystem::path& path, In x);

/// Reads every array of an archive, stored or compressed.
std::map<std::string, Tensor> load_npz(const std::filesystem::path& path, LoadOptions options = {});

/// Writes what NumPy's `savez` does.
void save_npz(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors);

/// Reads every tensor, and passes over the file's metadata. A path that ends in ".json" is the
/// index of a sharded checkpoint, whose shards lie in its folder.
std::map<std::string, Tensor> load_safetensors(const std::filesystem::path& path,
                                               LoadOptions options = {});

/// Names must be UTF-8. The tensors may be on different devices.
void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Tensor>& tensors);
/// The same, with text for the file's metadata.
void save_safetensors(const std::filesystem::path& path,
                      const std::map<std::string, Tensor>& tensors,
                      const std::map<std::string, std::string>& metadata);

}  // namespace lazyfuse
