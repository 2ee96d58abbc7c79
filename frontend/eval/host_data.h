// Dense elements of any dtype in the host's memory, and their way to a device and back.
#pragma once

#include <bit>
#include <cstddef>
#include <cstring>
#include <new>
#include <string>
#include <vector>

#include "ir/record/expr.h"
#include "lazyfuse/error.h"

namespace lazyfuse::frontend {

static_assert(std::endian::native == std::endian::little, "an element is the low bytes of Bits");

inline ir::Bits load_element(const void* data, int64_t index, DType dtype) {
  const int64_t size = element_size(dtype);
  ir::Bits value = 0;
  std::memcpy(&value, static_cast<const std::byte*>(data) + index * size, size);
  return value;
}

inline void store_element(void* data, int64_t index, DType dtype, ir::Bits value) {
  const int64_t size = element_size(dtype);
  std::memcpy(static_cast<std::byte*>(data) + index * size, &value, size);
}

inline void convert_elements(const void* source, DType from, void* target, DType to,
                             int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    store_element(target, i, to, ir::convert(load_element(source, i, from), from, to));
  }
}

// Calls `allocate`, and throws OutOfMemory where that throws std::bad_alloc.
auto allocate_on_host(int64_t bytes, auto allocate) {
  try {
    return allocate();
  } catch (const std::bad_alloc&) {
    throw OutOfMemory("out of memory on the host: cannot allocate " + std::to_string(bytes) +
                      " bytes");
  }
}

inline std::vector<std::byte> host_bytes(int64_t count) {
  return allocate_on_host(count, [&] { return std::vector<std::byte>(count); });
}

// An evaluated node that holds a copy of dense host data.
ir::NodeRef upload(const void* data, DType dtype, const Shape& shape, Device device);

// Evaluates the node, waits, and copies its bytes to the host.
void read(const ir::NodeRef& node, void* data);

std::vector<std::byte> download(const ir::NodeRef& node);  // The same.
// Waits for the value in `storage`, and copies its first `bytes` bytes to the host.
std::string download(const ir::Storage& storage, int64_t bytes);

// The same value on another device. It evaluates `x`.
ir::expr::Expr copy_to(const ir::expr::Expr& x, Device device);

}  // namespace lazyfuse::frontend
