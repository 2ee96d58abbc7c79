// Memory on the default device that a test owns, as a host program would, and lends as blobs.
#pragma once

#include <bit>
#include <numeric>
#include <vector>

#include "lazyfuse/lazyfuse.h"
#include "runtime/backend.h"

namespace lazyfuse::testing {

// It holds 0, 1, 2, ... at first.
template <class T = float>
struct Memory {
  explicit Memory(int64_t count) : size(count) {
    std::vector<T> values(count);
    std::iota(values.begin(), values.end(), 0);
    write(values);
  }
  void write(const std::vector<T>& values) {
    device.upload(buffer->address(), values.data(), size * sizeof(T));
  }
  std::vector<T> read() {
    std::vector<T> values(size);
    device.download(values.data(), buffer->address(), size * sizeof(T));
    return values;
  }
  T* data() { return std::bit_cast<T*>(buffer->address()); }
  Tensor blob(const Shape& shape, int64_t first = 0, const Shape& strides = {}) {
    return from_blob(data() + first, shape, default_device(), {.strides = strides});
  }

  int64_t size;
  runtime::Backend& device = runtime::backend(default_device());
  std::shared_ptr<runtime::Buffer> buffer = device.allocator.allocate(size * sizeof(T));
};

struct Strided {
  Shape shape;
  int64_t first;
  Shape strides;

  std::vector<int64_t> positions() const {
    std::vector<int64_t> all{first};
    for (int dim = 0; dim < static_cast<int>(shape.size()); ++dim) {
      std::vector<int64_t> next;
      for (const int64_t start : all) {
        for (int64_t i = 0; i < shape[dim]; ++i) next.push_back(start + i * strides[dim]);
      }
      all = next;
    }
    return all;
  }
};

}  // namespace lazyfuse::testing
