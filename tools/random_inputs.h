// Seeded data for a graph that has none, of a kind that its ops can take.
#pragma once

#include <cstdint>
#include <vector>

#include "ir/lf/lf.h"
#include "lazyfuse/tensor.h"

namespace lazyfuse::tools {

class RandomInputs {
 public:
  RandomInputs(const ir::Listing& listing, uint64_t seed);

  // Records the graph on the default device, with the same inputs each time. Those that it may
  // overwrite are drawn again.
  std::vector<Tensor> record(const std::vector<ir::Id>& outputs);
  std::vector<Tensor> all();  // Those inputs, in order.

 private:
  Tensor draw(ir::Id input) const;
  Tensor evaluated(ir::Id input);
  void add_limit(ir::Id id, int64_t limit);
  void follow_body(const ir::Value& loop);

  const ir::Listing& listing_;
  uint64_t seed_;
  // These are indexed by value.
  std::vector<int64_t> limits_;  // The extent that an integer indexes, or 0.
  std::vector<bool> must_be_positive_;
  std::vector<Tensor> drawn_;
};

}  // namespace lazyfuse::tools
