// What it takes to compute a value from inputs and roots, and a kernel's roots together.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "ir/graph/graph.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

// One evaluation of a value. Two paths through different views evaluate it twice.
struct Step {
  ir::Id id;
  uint64_t path;
  int64_t work;
  int64_t guards = 0;
  bool is_rare = false;  // It is for a small patch, which most places miss.

  std::pair<ir::Id, uint64_t> key() const { return {id, path}; }
  bool operator<(const Step& other) const { return key() < other.key(); }
};
using Cone = std::vector<Step>;  // Sorted.

int64_t total(const Cone& cone, int64_t Step::* cost);

// The code of a kernel. A step that several of its roots need is written out once.
class KernelCode {
 public:
  explicit KernelCode(const Cone& root);

  bool fits_with(const KernelCode& other, const CodeLimits& limits) const;
  void take(KernelCode other);

 private:
  struct Size {
    int64_t work = 0;
    int64_t guards = 0;

    Size operator+(Size other) const { return {work + other.work, guards + other.guards}; }
    bool fits(const CodeLimits& limits, int times = 1) const;
  };

  absl::flat_hash_map<std::pair<ir::Id, uint64_t>, Size> steps_;
  Size size_;
  Size unshared_size_;  // If each root had its own steps.
};

}  // namespace lazyfuse::passes
