// Which roots may share a kernel. fusion.cc decides which of them do. Apart from two limits on the
// length of a row, speed plays no part here.
#pragma once

#include <optional>
#include <variant>

#include "ir/index/access.h"
#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// Says which result of a reduction each element of a domain goes into.
struct Sweep {
  ir::Index result;  // The result, as a function of the element's flat position.
  int64_t results = 1;
  int64_t parts = 1;

  bool operator==(const Sweep&) const = default;
};

// The elements that a kernel walks, with its reductions over them or the op that leads it.
struct Domain {
  int64_t elements = 1;
  std::optional<Sweep> rows{};
  std::optional<Sweep> columns{};
  ir::Id leader = ir::kNone;
  std::vector<ir::Id> nests{};  // The leader if it is one, and those that share its squares.
  bool has_ranges = false;      // Its elements run the loops of an Op::reduce_range.
  bool transposes = false;      // It is a map that needs tiles to read a large value in order.

  const std::optional<Sweep>& sweep() const { return rows ? rows : columns; }
};

// One root's read of a value in memory. `at` is a function of the reader's flat position.
struct Link {
  ir::Id source;
  ir::Id reader;
  ir::Index at;
};

class Domains {
 public:
  Domains(const ir::Graph& graph, const ir::Target& target) : graph_(graph), target_(target) {}

  Domain of_root(ir::Id root, bool has_ranges);
  std::vector<Link> reads_of(ir::Id root, const std::vector<bool>& is_root);

  bool transposes(ir::Id root, const std::vector<Link>& reads);

  // Whether each element is read by the reader's element at the same position, and by no other.
  bool is_one_to_one(const Link& link);

  // The domain of one kernel for two, given the links between them; or why there is none.
  std::variant<Domain, ir::Reason> join(Domain a, Domain b, const std::vector<const Link*>& links);

  ir::KernelShape kernel_shape(const Domain& domain) const;
  ir::Level level(ir::Id root, const Domain& domain) const;

 private:
  ir::Index position(int64_t elements);
  bool take_nests(Domain& domain, const Domain& other);
  bool can_sum_columns_of_rows(const Domain& domain);
  void reduce_in_one_block(const Link& link, Domain& domain);
  std::optional<ir::Reason> obstacle_to(const Link& link, const Domain& domain);

  const ir::Graph& graph_;
  const ir::Target& target_;
  ir::IndexAlgebra algebra_;
  absl::flat_hash_map<int64_t, ir::Index> positions_;  // One variable for each size of domain.
};

}  // namespace lazyfuse::passes
