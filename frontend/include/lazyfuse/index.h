/// Ways to name dims, and positions along them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <source_location>
#include <variant>

#include "lazyfuse/scalar.h"
#include "lazyfuse/shape.h"

namespace lazyfuse {

/// Some of a tensor's dims: `1`, `{0, -1}` or a range of integers. A negative dim counts from the
/// end. `{}` means all dims, and an empty range means none.
struct Dims {
  template <Integer... I>
  Dims(I... dims) : dims_{Int(dims)...}, all_(sizeof...(I) == 0) {}
  Dims(const IntegerRange auto& dims) : dims_(dims), all_(false) {}

 private:
  friend detail::Access;

  Shape dims_;
  [[maybe_unused]] bool all_;  // Clang overlooks the friend.
};

/// NumPy's `start:stop:step`. Negative bounds count from the end, bounds past an end stop at it,
/// and a negative step runs backwards.
struct Slice {
  std::optional<int64_t> start{};
  std::optional<int64_t> stop{};
  int64_t step = 1;
};

struct Ellipsis {};
struct NewAxis {};
/// As an index, takes all of each dim that the other indices leave.
inline constexpr Ellipsis ellipsis;
/// As an index, adds a dim of extent 1.
inline constexpr NewAxis newaxis;

class Tensor;
using Here = std::source_location;

/// What to take of one dim. An integer picks one position and drops the dim.
struct Index {
  Index(Integer auto position, Here where = Here::current())
      : what_(Int(position).value), where_(where) {}
  Index(Slice slice, Here where = Here::current()) : what_(slice), where_(where) {}
  Index(Ellipsis rest, Here where = Here::current()) : what_(rest), where_(where) {}
  Index(NewAxis added, Here where = Here::current()) : what_(added), where_(where) {}
  /// Picks the positions in an integer tensor, whose dims replace this one. Several broadcast
  /// together, and pick one element for each of their positions, as in NumPy.
  Index(const Tensor& positions, Here where = Here::current());
  /// Write `Slice{start, stop}`.
  Index(Integer auto start, Integer auto stop) = delete;

 private:
  friend detail::Access;

  std::variant<int64_t, Slice, Ellipsis, NewAxis, std::shared_ptr<const Tensor>> what_;
  Here where_;
};

}  // namespace lazyfuse
