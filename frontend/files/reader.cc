#include "frontend/files/reader.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <new>
#include <span>
#include <system_error>
#include <utility>

#include "frontend/eval/host_data.h"
#include "lazyfuse/files.h"

namespace lazyfuse::frontend {
namespace {

// What people mistake for one of our formats, by its first bytes.
const char* recognise(std::string_view start) {
  if (start.empty()) return "is empty";
  if (start.starts_with("\x93NUMPY")) return "is a .npy file: use load_npy";
  if (start.starts_with("version https://git-lfs")) {
    return "is a Git LFS pointer: fetch the data with `git lfs pull`";
  }
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) {
    return "is a zip archive, such as an .npz or PyTorch's pickled checkpoint: load_npz reads the "
           "first";
  }
  if (start.starts_with("\x1f\x8b\x08")) return "is compressed with gzip";
  if (start.starts_with("GGUF")) return "is a GGUF file";
  if (start.starts_with("\x89HDF")) return "is an HDF5 file";
  if (start.starts_with("<!") || start.starts_with("<html")) return "is a web page";
  if (start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) {
    return "is a safetensors file: use load_safetensors";
  }
  if (start.size() > 1 && start[0] == '\x80' && start[1] >= 2 && start[1] <= 5) {
    return "is a Python pickle";
  }
  return nullptr;
}

}  // namespace

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 200;
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(std::string(text.substr(0, kLongest))),
                      text.size() > kLongest ? "...\"" : "\"");
}

Reader::Reader(const char* op, const std::filesystem::path& path) : op_(op), name_(path) {
  std::error_code error;
  const std::filesystem::file_status status = std::filesystem::status(path, error);
  if (error) fail("cannot be opened: " + error.message());
  if (is_directory(status)) fail("is a folder");
  if (!is_regular_file(status)) fail("is not a regular file");
  stream_ = std::make_unique<std::ifstream>(path, std::ios::binary);
  if (!*stream_) fail(absl::StrCat("cannot be opened: ", std::strerror(errno)));
  measure();
}

Reader::Reader(const char* op, std::string name, std::unique_ptr<std::istream> stream)
    : op_(op), name_(std::move(name)), stream_(std::move(stream)) {
  measure();
}

void Reader::measure() {
  size_ = stream_->seekg(0, std::ios::end).tellg();
  if (size_ < 0) fail("has no size");
}

void Reader::read(int64_t offset, int64_t count, char* to) {
  if (!stream_->seekg(offset).read(to, count)) fail("could not be read to its end");
}

std::string Reader::start(int64_t count) { return text(0, std::min(count, size_), "start"); }

std::string Reader::text(int64_t offset, int64_t count, const char* what) {
  if (count > size_ - offset) {
    fail(absl::StrCat("is truncated: it ends inside its ", what, ", after ", size_, " bytes"));
  }
  std::string bytes(count, '\0');
  read(offset, count, bytes.data());
  return bytes;
}

int64_t Reader::little_endian(int64_t offset, int count, const char* what) {
  int64_t value = 0;
  std::memcpy(&value, text(offset, count, what).data(), count);
  return value;
}

Expr Reader::array(const StoredArray& array, Device device) {
  const int64_t size = element_size(array.dtype);
  const int64_t count = ir::numel(array.shape) * size;
  const std::unique_ptr<char[]> bytes(new (std::nothrow) char[count]);
  if (bytes == nullptr) {
    Call(op_).fail<OutOfMemory>("the host has no room for ", count, " bytes of \"", name_, '"');
  }
  read(array.offset, count, bytes.get());
  if (array.big_endian) {
    for (char* at = bytes.get(); at != bytes.get() + count; at += size) std::reverse(at, at + size);
  }
  if (array.dtype == bool_) {  // Kernels rely on 0 and 1.
    for (char& byte : std::span(bytes.get(), count)) byte = static_cast<char>(byte != 0);
  }
  return {upload(bytes.get(), array.dtype, array.shape, device)};
}

int64_t Reader::bytes_of(const StoredArray& array, const std::string& what) const {
  try {
    return ir::numel(Call(what.c_str()).checked(array.shape)) * element_size(array.dtype);
  } catch (const ArgumentError& error) {
    fail(absl::StrCat("cannot be loaded: ", error.what()));
  }
}

void Reader::require_size(WideInt expected) const {
  if (expected == size_) return;
  fail(absl::StrCat(expected > size_ ? "is truncated" : "goes on after its data", ": it has ",
                    size_, " bytes, and its header describes ", static_cast<uint64_t>(expected)));
}

void Reader::fail(const std::string& problem) const {
  Call(op_).fail<FileError>('"', name_, "\" ", problem);
}

void Reader::fail_as_foreign(const char* format) {
  const std::string first = start(32);
  if (const char* known = recognise(first)) fail(known);
  fail(
      absl::StrCat("is not a ", format, " file: it begins with \"", absl::CHexEscape(first), "\""));
}

}  // namespace lazyfuse::frontend
