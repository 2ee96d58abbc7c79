// The unasked evaluation, which keeps a loop that never evaluates in bounded memory.
#pragma once

#include "ir/record/node.h"

namespace lazyfuse::frontend {

// The most nodes that may be pending under a tensor before it is evaluated unasked, give or take
// the growth between two counts.
inline constexpr int kFlushSize = 4864;
inline constexpr int kLargestFlushSize = 4 * kFlushSize;  // For a model with many large weights.

// The most evaluations that the pending history of a small tensor may span. A running average
// would otherwise keep every value that has gone into it.
inline constexpr int kFlushAge = 4;

// To be called with each node that a public op returns, and with each cotangent. Once the pending
// graph under one has grown too large or too old, it cuts that graph across: it evaluates the node,
// and all that this thread still holds of the same work. It takes constant time on average.
void flush_if_large(const ir::NodeRef& node);

// To be called after each evaluation.
void begin_epoch();

}  // namespace lazyfuse::frontend
