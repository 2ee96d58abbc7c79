// What a row kernel keeps of its row in shared memory between passes: inputs, which a GPU would
// have to load again, and results that are costly to compute again.
#pragma once

#include <vector>

#include "codegen/parts/writer.h"

namespace lazyfuse::codegen {

struct CacheLayout {
  struct Kept {
    ir::Id id;
    int first_pass;  // This one stores it, or for an input -1;
    int last_pass;   // none after this one loads it.
    int slot = 0;
  };

  std::vector<Kept> kept;
  std::vector<DType> slots;  // A value takes over the slot of one that is no longer needed.
  int64_t length = 0;        // Of each slot.
};

// Keeps nothing if the row is too long.
CacheLayout choose_cache_layout(const Job& job, const ir::Rows& rows);

class RowCache {
 public:
  RowCache(const Job& job, const ir::Rows& rows, const CacheLayout& layout, Writer& writer);

  // A cell is a vector of the row, and `spot` its place in the slots, which no other thread uses.
  bool holds_inputs() const { return !layout_.kept.empty() && layout_.kept[0].first_pass < 0; }
  void copy_inputs(const Cell& cell, Val spot);  // The first pass must wait for these copies.
  void visit(int pass, const Cell& cell, Val spot);

 private:
  const ir::Graph& graph_;
  const ir::Rows& rows_;
  const CacheLayout& layout_;
  Writer& writer_;
  std::vector<int> arrays_;
};

}  // namespace lazyfuse::codegen
