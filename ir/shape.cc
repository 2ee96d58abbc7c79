#include "ir/shape.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <ostream>

#include "lazyfuse/error.h"

namespace lazyfuse {

void Shape::push_back(int64_t value) {
  if (spilled_.empty() && inline_size_ < inline_.size()) {
    inline_[inline_size_++] = value;
    return;
  }
  if (spilled_.empty()) spilled_.assign(inline_.begin(), inline_.end());
  spilled_.push_back(value);
}

size_t Shape::checked(int position) const {
  const int count = ir::rank(*this);
  if (position < -count || position >= count) {
    throw ArgumentError(absl::StrCat("shape ", ir::to_string(*this), " has no dim ", position));
  }
  return position < 0 ? position + count : position;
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

std::string to_string(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ", "), "]");
}

}  // namespace ir
}  // namespace lazyfuse
