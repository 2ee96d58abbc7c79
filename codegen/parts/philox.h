// Philox4x32-10 (Salmon et al., "Parallel random numbers: as easy as 1, 2, 3") in kernel IR.
#pragma once

#include "codegen/parts/indexer.h"

namespace lazyfuse::codegen {

// The elements of an Op::random_bits at a flat position.
Val random_bits(Indexer& indexer, const ir::Index& position, Val key, Val offset);

}  // namespace lazyfuse::codegen
