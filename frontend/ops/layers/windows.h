// Windows that slide over the last 1 to 3 dims of images, as in convolutions and pools.
#pragma once

#include "frontend/call.h"

namespace lazyfuse::frontend {

// Each has a number for each axis.
struct Sliding {
  Shape size;
  Shape stride;
  Shape padding;
  Shape dilation;
  bool overhangs = false;  // A last window may pass the padding, if it starts before that.

  int axes() const { return ir::rank(size); }
  int64_t reach(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
};

// An option that holds one number for all axes, or one for each.
Shape per_axis(const Call& call, const char* name, const Shape& given, int axes, int64_t least);

void require_images(const Call& call, const Expr& x, int axes);
Shape last_dims(const Shape& shape, int count);
Shape extents_of(const Call& call, const Expr& x);  // The 1 to 3 dims after batch and channels.

// Each element along `dim`, so many times in a row.
Expr repeated(const Expr& x, int dim, int64_t times);

// A view of shape [images and channels, positions in a window, windows along each axis...].
Expr windows(const Call& call, const Expr& x, const Sliding& sliding, ir::Border border,
             const Expr& fill = {});

// Its adjoint, but for the padding: each element is the sum of its places in such windows.
Expr folded(const Call& call, const Expr& all, const Sliding& sliding);

}  // namespace lazyfuse::frontend
