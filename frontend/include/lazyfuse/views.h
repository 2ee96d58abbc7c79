/// Ops that move elements. They become index arithmetic in the kernel that reads their result.
/// Negative dims count from the end.
#pragma once

#include <cstdint>
#include <vector>

#include "lazyfuse/tensor.h"

namespace lazyfuse {

enum class PadMode {
  constant,   ///< 0 0 | 1 2 3 | 0 0
  replicate,  ///< 1 1 | 1 2 3 | 3 3
  reflect,    ///< 3 2 | 1 2 3 | 2 1, with widths below the extent.
  circular,   ///< 2 3 | 1 2 3 | 1 2, with widths up to the extent.
};

/// Widths come in pairs, last dim first: {left, right, top, bottom, ...}. A negative one crops.
/// `value` fills a constant pad.
Tensor pad(In x, Shape widths, PadMode mode = PadMode::constant, Scalar value = 0);

/// One extent may be -1, and takes what the others leave.
Tensor reshape(In x, Shape shape);
/// Merges the dims from `start` to `end`, both included.
Tensor flatten(In x, int start = 0, int end = -1);
/// Drops those of the dims that have extent 1.
Tensor squeeze(In x, Dims dims = {});
/// Adds a dim of extent 1, which is `dim` of the result.
Tensor unsqueeze(In x, int dim);
/// Dim `i` of the result is dim `order[i]` of `x`.
Tensor permute(In x, Shape order);
Tensor transpose(In x, int a = -2, int b = -1);
/// Broadcasts to a shape, in which -1 keeps an extent.
Tensor expand(In x, Shape shape);
Tensor flip(In x, Dims dims);
/// Moves the elements `shift` places up along `dim`, wrapping around.
Tensor roll(In x, int64_t shift, int dim);
/// Tiles `x` so many times along each dim. Extra counts add leading dims.
Tensor repeat(In x, Shape times);
/// The windows of `size` elements that start every `step` along `dim`, each in a new last dim.
Tensor unfold(In x, int dim, int64_t size, int64_t step);

/// Zeroes what lies above (tril) or below (triu) a diagonal of the last two dims.
Tensor tril(In x, int64_t diagonal = 0);
Tensor triu(In x, int64_t diagonal = 0);

/// `x(indices...)`. An integer past the extent throws IndexError.
Tensor slice(In x, const std::vector<Index>& indices);
/// A tensor like `x` but for `slice(x, indices)`, which is `value`, broadcast and converted.
/// If nothing else holds `x`, as after `x = slice_assign(x, ...)`, it costs only the slice.
Tensor slice_assign(In x, const std::vector<Index>& indices, Operand value);

/// Joins tensors along a dim that they have (cat) or a new one (stack). Their dtypes promote.
Tensor cat(const std::vector<Tensor>& tensors, int dim = 0, Here where = Here::current());
Tensor stack(const std::vector<Tensor>& tensors, int dim = 0, Here where = Here::current());
/// Cuts `x` into pieces of `size` along `dim`; the last may be shorter.
std::vector<Tensor> split(In x, int64_t size, int dim = 0);

}  // namespace lazyfuse
