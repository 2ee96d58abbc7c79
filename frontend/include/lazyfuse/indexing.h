/// Ops that read or write at the positions in an index tensor.
///
/// An index has any integer dtype, and a negative one counts from the end. One that is out of range
/// touches no memory. It throws IndexError, with the op's line, at each read of that evaluation's
/// results, or else once at the evaluating thread's next read or `synchronize`.
#pragma once

#include <cstdint>

#include "lazyfuse/tensor.h"

namespace lazyfuse {

/// For dim 1, `result[i][j] = x[i][index[i][j]]`. `index` has the rank of `x`, and along the other
/// dims at most its extents.
Tensor gather(In x, int dim, In index);
/// The parts of `x` at the positions along `dim` in `index`, which has at most one dim.
Tensor index_select(In x, int dim, In index);
/// Each row of k `indices` names a part of `x` by its first k coordinates. The result has the other
/// dims of `indices`, and then those of `x`.
Tensor gather_nd(In x, In indices);
/// The rows of a matrix, in a new last dim.
Tensor embedding(In index, In table);
/// An int64 tensor with a new last dim: 1 at each element's class, which lies in [0, classes).
Tensor one_hot(In x, int64_t classes);

/// The coordinates of each element that is not 0, as rows of int64 in row-major order. It and the
/// next evaluate and wait, since their size depends on the data.
Tensor nonzero(In x);
/// The elements of `x` where the mask holds, as a vector. The two broadcast.
Tensor masked_select(In x, In mask);

/// How a scatter joins values to the element that they land on. All of them count, and so does the
/// element, but for `assign`, where the last value wins. The result repeats bit for bit.
enum class Combine { assign, add, mul, min, max };

/// A tensor like `x`, with `values[i][j]` joined to `x[i][index[i][j]]` for dim 1. `index` is as
/// for `gather`. The values are converted to the dtype of `x`, and broadcast or cropped to `index`.
Tensor scatter(In x, int dim, In index, Operand values, Combine combine = Combine::assign);
Tensor scatter_add(In x, int dim, In index, Operand values);
/// Adds `values`, converted and broadcast, to the parts that `index_select` would read.
Tensor index_add(In x, int dim, In index, In values);
/// Joins `values`, converted and broadcast, to the parts that `gather_nd` would read.
Tensor scatter_nd(In x, In indices, In values, Combine combine = Combine::assign);

}  // namespace lazyfuse
