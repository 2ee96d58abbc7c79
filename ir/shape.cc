#include "ir/shape.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <ostream>

#include "lazyfuse/error.h"

namespace lazyfuse {

void Shape::spill(int64_t value) {
  if (spilled_.empty()) spilled_.assign(inline_.begin(), inline_.end());
  spilled_.push_back(value);
}

void Shape::refuse(int position) const {
  throw ArgumentError(absl::StrCat("shape ", ir::to_string(*this), " has no dim ", position));
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << ir::to_string(shape);
}

namespace ir {

int64_t numel(const Shape& shape) {
  uint64_t count = 1;  // Unsigned, since the extents before a 0 may overflow.
  for (const int64_t extent : shape) count *= static_cast<uint64_t>(extent);
  return static_cast<int64_t>(count);
}

Lines::Lines(const Shape& shape, int dim) : length(shape[dim]) {
  for (int other = 0; other < rank(shape); ++other) {
    if (other != dim) (other < dim ? outer : inner) *= shape[other];
  }
}

std::string to_string(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace ir
}  // namespace lazyfuse
