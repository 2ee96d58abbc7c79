// Reading tensors from bytes that nobody has vouched for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <istream>
#include <map>
#include <memory>
#include <string>

#include "frontend/call.h"

namespace lazyfuse::frontend {

// A dense array in a file.
struct StoredArray {
  DType dtype = float32;
  Shape shape;
  int64_t offset = 0;
  bool big_endian = false;
};

// A file, or a stream that stands for one. Nothing is allocated for bytes that it does not have.
class Reader {
 public:
  Reader(const char* op, const std::filesystem::path& path);
  Reader(const char* op, std::string name, std::unique_ptr<std::istream> stream);

  int64_t size() const { return size_; }

  // Up to `count` bytes from the start.
  std::string start(int64_t count);
  // `what` names the bytes if they are missing.
  std::string text(int64_t offset, int64_t count, const char* what);
  int64_t little_endian(int64_t offset, int count, const char* what);
  Expr array(const StoredArray& array, Device device);

  // Throws if no tensor can have the shape.
  int64_t bytes_of(const StoredArray& array, const std::string& what) const;
  // Throws unless the file has exactly the size that its header implies.
  void require_size(WideInt expected) const;

  // These throw FileError.
  [[noreturn]] void fail(const std::string& problem) const;
  // Says what the file is instead, if its first bytes tell.
  [[noreturn]] void fail_as_foreign(const char* format);

 private:
  void measure();
  void read(int64_t offset, int64_t count, char* to);

  const char* op_;
  std::string name_;
  std::unique_ptr<std::istream> stream_;
  int64_t size_ = 0;
};

// Text from a file, made short and safe for a message.
std::string quote(std::string_view text);

std::string npy_header(const Call& call, const Expr& x);  // Throws for a dtype that NumPy lacks.
Tensor read_npy(Reader& file, Device device);
std::map<std::string, Tensor> read_safetensors(Reader& file, Device device);

}  // namespace lazyfuse::frontend
