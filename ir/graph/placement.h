// An Op::identity with attributes is *placed*: it is stored in a buffer that the caller gives, and
// at strides. Its attributes are {the first element's position, then a positive step for each dim}.
// It is an output, and no value reads it.
#pragma once

#include "ir/index/index.h"
#include "ir/op.h"

namespace lazyfuse::ir {

inline bool is_placed(const Operation& value) {
  return value.op == Op::identity && value.attributes.size() != 0;
}

// Where an element lies in the buffer.
inline Index placed_position(const Operation& value, const Place& place) {
  Index position = value.attributes[0];
  for (int dim = 0; dim < rank(value.shape); ++dim) {
    position = position + place[dim] * value.attributes[1 + dim];
  }
  return position;
}

// How many elements the buffer of any value spans.
inline int64_t buffer_elements(const Operation& value) {
  if (!is_placed(value)) return value.numel();
  Place last;
  for (const int64_t extent : value.shape) last.push_back(extent - 1);
  return placed_position(value, last).offset + 1;
}

}  // namespace lazyfuse::ir
