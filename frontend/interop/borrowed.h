// Tensors in the caller's memory.
#pragma once

#include "frontend/call.h"
#include "lazyfuse/interop.h"

namespace lazyfuse::frontend {

Tensor borrow(const Call& call, detail::Pointer data, const Shape& shape, Device device,
              BlobOptions options);

}  // namespace lazyfuse::frontend
