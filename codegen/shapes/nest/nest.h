// What the kernels of nests share. A block keeps a tile's rows of one matrix of terms, and sweeps
// along them. The terms are the left factor of its Tile.
#pragma once

#include <vector>

#include "codegen/shapes/matmul/tile.h"

namespace lazyfuse::codegen {

std::vector<ir::Id> nests_of(const Job& job);
std::vector<ir::Id> squares_of(const Job& job);

// Whether the tile of terms that holds this one may change a result.
Val is_needed(const Job& job, Writer& writer, const ir::Index& matrix, Val row, Val column);

}  // namespace lazyfuse::codegen
