// Writes formulas about a nest's terms as they are where a mask covers them. None of those takes
// as long as the square is large, except the one that reads the mask.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "passes/rewrites/nests/mask_tiles.h"

namespace lazyfuse::passes {

// Ids are of the old graph where they are given, and of the new one where they are returned.
class MaskedTerms : Formula {
 public:
  MaskedTerms(GraphBuilder& graph, const ir::Graph& old, ir::Id nest, Mask mask,
              const std::vector<bool>& is_nested, const std::vector<ir::Id>& names);

  // A bool_ for each tile of the nest, or kNone if there is no way to show that any can be skipped.
  ir::Id needed_tiles();

 private:
  ir::Id resolve(ir::Id id) const;
  ir::DimMask varying_dims(ir::Id id);
  bool is_thin(ir::Id id);
  bool feels_mask(ir::Id id);
  ir::Id thinned(ir::Id id) { return thinned(id, varying_dims(id)); }
  ir::Id thinned(ir::Id id, ir::DimMask dims);

  ir::Id total(ir::Op combine, ir::Id written);
  ir::Id both(ir::Op op, ir::Id a, ir::Id b);
  ir::Id magnitude(ir::Op extreme, ir::Id thin);
  ir::Id equals(ir::Id id, ir::Bits bits);
  ir::Id is_zero(ir::Id id);
  ir::Id is_zero_by_operands(const ir::Value& value);
  ir::Id bound(ir::Id id);
  ir::Id bound_by_operands(const ir::Value& value);
  ir::Id bound_of_factor(ir::Id id, DType dtype);
  ir::Id is_finite(ir::Id bound);
  ir::Id infinity(ir::Id like, bool is_negative);

  const ir::Graph& old_;
  const ir::Value& nest_;
  Mask mask_;
  const std::vector<bool>& is_nested_;
  const std::vector<ir::Id>& names_;
  absl::flat_hash_map<ir::Id, ir::DimMask> dims_;
  absl::flat_hash_map<ir::Id, bool> feels_;
  absl::flat_hash_map<std::pair<ir::Id, ir::DimMask>, ir::Id> thinned_;
  absl::flat_hash_map<ir::Id, ir::Id> zeros_;
  absl::flat_hash_map<ir::Id, ir::Id> bounds_;
};

}  // namespace lazyfuse::passes
