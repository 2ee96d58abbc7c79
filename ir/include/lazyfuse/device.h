#pragma once

#include <iosfwd>

namespace lazyfuse {

/// Where a tensor lives. Naming a GPU always works; putting a tensor on a missing one throws.
struct Device {
  static Device cpu();
  static Device cuda(int index = 0);

  bool is_cuda() const { return cuda_; }
  /// The GPU's number, or 0 for the CPU.
  int index() const { return index_; }
  bool operator==(const Device&) const = default;

 private:
  bool cuda_ = false;
  int index_ = 0;
};

std::ostream& operator<<(std::ostream& out, Device device);

}  // namespace lazyfuse
