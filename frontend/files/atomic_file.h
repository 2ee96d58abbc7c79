// Replacing a file in one step.
#pragma once

#include <filesystem>
#include <string_view>

#include "frontend/call.h"

namespace lazyfuse::frontend {

// A new file beside `path`, which takes its place on `commit` and is removed otherwise. Every
// failure throws FileError.
class AtomicFile {
 public:
  AtomicFile(const Call& call, const std::filesystem::path& path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void write(const Expr& x);  // Its elements, in row-major order.
  void commit();

  // For a library that writes the file itself.
  const std::filesystem::path& partial_path() const { return partial_; }
  void check(bool succeeded) const;  // Of a call that sets errno.

 private:
  [[noreturn]] void fail(std::string_view cause) const;

  const Call& call_;
  std::filesystem::path given_;
  std::filesystem::path target_;  // Where the symbolic links from `given_` end.
  std::filesystem::path partial_;
  int descriptor_ = -1;
};

}  // namespace lazyfuse::frontend
