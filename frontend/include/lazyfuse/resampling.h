/// Images at other points than their pixels. `x` has a batch, channels, and 1 to 3 more dims. The
/// nearest mode keeps any dtype; the others take integers and bools as float32.
#pragma once

#include "lazyfuse/tensor.h"
#include "lazyfuse/views.h"

namespace lazyfuse {

enum class Interpolation { nearest, linear, cubic };

struct InterpolateOptions {
  Interpolation mode = Interpolation::nearest;
  /// The centres of the corner pixels keep their places, and not their outer edges.
  bool align_corners = false;
  bool antialias = false;  ///< Widen the filter along each dim that shrinks, as Pillow does.
};

/// Resizes the images. `size` holds one number, or one for each dim after the channels.
Tensor interpolate(In x, Shape size, InterpolateOptions options = {});

struct GridSampleOptions {
  Interpolation mode = Interpolation::linear;
  PadMode padding = PadMode::constant;  ///< What lies outside the image. The constant is 0.
  bool align_corners = false;           ///< -1 and 1 are the centres of the corner pixels.
};

/// Samples each image at its own points. For two dims `grid` is [batch, height, width, 2], and
/// holds x and then y, which run from -1 to 1 across the image. The gradient reaches both.
Tensor grid_sample(In x, In grid, GridSampleOptions options = {});

}  // namespace lazyfuse
