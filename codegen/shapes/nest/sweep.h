// Which tiles of a nest a GPU's blocks take, and in which order.
#pragma once

#include "codegen/shapes/matmul/tile.h"

namespace lazyfuse::codegen {

// Renumbers the blocks, before a Tile takes their numbers.
Writer& with_long_sweeps_first(const Job& job, Writer& writer);

// A loop over the starts of the steps that may change the block's result. With `overshoots`, one
// past the end follows.
void each_needed_step(const Job& job, const Tile& tile, int step, bool overshoots,
                      absl::FunctionRef<void(Val start)> body);

}  // namespace lazyfuse::codegen
