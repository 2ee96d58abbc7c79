// What may share a kernel. This is legality alone; cost_model.h and fusion.h decide what pays.
#pragma once

#include <optional>
#include <variant>

#include "ir/index/access.h"
#include "ir/plan/plan.h"
#include "ir/target.h"

namespace lazyfuse::passes {

// How a reduction sorts a domain's elements into results.
struct Sweep {
  ir::Index result;  // Of the element at the domain's flat position.
  int64_t results = 1;
  int64_t parts = 1;

  bool operator==(const Sweep&) const = default;
};

// What a kernel walks.
struct Domain {
  int64_t elements = 1;
  std::optional<Sweep> rows{};
  std::optional<Sweep> columns{};
  ir::Id leader = ir::kNone;

  const std::optional<Sweep>& sweep() const { return rows ? rows : columns; }
};

// How one root reads another: at this index of the reader's flat position.
struct Link {
  ir::Id source;
  ir::Id reader;
  ir::Index at;
};

class Domains {
 public:
  Domains(const ir::Graph& graph, const ir::Target& target) : graph_(graph), target_(target) {}

  Domain of_root(ir::Id root);
  std::vector<Link> reads_of(ir::Id root, const std::vector<bool>& is_root);

  // Whether each element is read by the reader's element at the same position, and by no other.
  bool is_one_to_one(const Link& link);

  // The domain of one kernel for two, given the links between them; or why there is none.
  std::variant<Domain, ir::Reason> join(Domain a, Domain b, const std::vector<const Link*>& links);

  ir::KernelShape shape(const Domain& domain) const;
  ir::Level level(ir::Id root, const Domain& domain) const;

 private:
  ir::Index position(int64_t elements);
  bool can_sum_columns_of_rows(const Domain& domain);
  std::optional<ir::Reason> admit(const Link& link, Domain& domain);

  const ir::Graph& graph_;
  const ir::Target& target_;
  ir::IndexAlgebra algebra_;
  absl::flat_hash_map<int64_t, ir::Index> positions_;  // One variable for each size of domain.
};

}  // namespace lazyfuse::passes
