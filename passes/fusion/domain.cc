#include "passes/fusion/domain.h"

#include "ir/plan/library_product.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

using ir::Id;
using ir::Index;
using ir::Op;
using ir::Reason;

ir::KernelShape Domains::shape(const Domain& domain) const {
  if (domain.rows) return ir::KernelShape::row;
  if (domain.columns) return ir::KernelShape::column;
  if (domain.leader == ir::kNone) return ir::KernelShape::map;
  switch (graph_[domain.leader].op) {
    case Op::scan: return ir::KernelShape::scan;
    case Op::argsort:
    case Op::merge: return ir::KernelShape::sort;
    case Op::matmul: return ir::KernelShape::matmul;
    default: return ir::KernelShape::scatter;
  }
}

Index Domains::position(int64_t elements) {
  if (elements == 1) return 0;
  const auto [entry, is_new] = positions_.try_emplace(elements);
  if (is_new) entry->second = algebra_.variable({0, elements - 1});
  return entry->second;
}

Domain Domains::of_root(Id root) {
  Domain domain{ir::numel(ir::domain_of(graph_, root))};
  if (ir::leads_kernel(graph_[root].op)) domain.leader = root;
  if (!ir::is_reduction(graph_[root].op) || graph_[root].numel() == 1) return domain;
  const ir::Rows rows(graph_, root);
  const ir::Place place = algebra_.unflatten(position(domain.elements), rows.shape);
  (rows.along_last ? domain.rows : domain.columns) =
      Sweep{rows.row_at(algebra_, place), rows.results, rows.parts};
  return domain;
}

std::vector<Link> Domains::reads_of(Id root, const std::vector<bool>& is_root) {
  const Shape& shape = ir::domain_of(graph_, root);
  ir::Footprint footprint(algebra_, graph_);
  footprint.trace_root(root, algebra_.unflatten(position(ir::numel(shape)), shape),
                       [&](Id id) { return is_root[id]; });
  std::vector<Link> links;
  for (const auto& [id, at] : footprint.reads()) links.push_back({id, root, at});
  return links;
}

// Each block walks one part of the rows, and keeps the sums of their columns in registers.
bool Domains::can_sum_columns_of_rows(const Domain& domain) {
  const int64_t length = domain.columns->results;
  const Index flat = position(domain.elements);
  return target_.is_gpu() && length <= ir::kLongestRowWithColumnSums && domain.rows->parts == 1 &&
         domain.columns->parts > 1 && domain.rows->result == algebra_.quotient(flat, length) &&
         domain.columns->result == algebra_.remainder(flat, length);
}

bool Domains::is_one_to_one(const Link& link) {
  const int64_t elements = ir::numel(ir::domain_of(graph_, link.reader));
  return graph_[link.source].numel() == elements && link.at == position(elements);
}

std::optional<Reason> Domains::admit(const Link& link, Domain& domain) {
  const ir::Value& source = graph_[link.source];
  if (source.op == Op::reduce_parts) return Reason::split_reduction;
  if (ir::leads_kernel(graph_[link.reader].op)) return Reason::own_kernel;
  const int64_t reader_elements = ir::numel(ir::domain_of(graph_, link.reader));
  if (is_one_to_one(link)) return {};

  if (source.numel() == 1 && shape(domain) == ir::KernelShape::map &&
      domain.elements <= kLongestLoneRow) {
    domain.rows = Sweep{};
  }
  const std::optional<Sweep>& sweep = domain.sweep();
  if (sweep && sweep->parts == 1 && reader_elements == domain.elements &&
      source.numel() == sweep->results && link.at == sweep->result) {
    return {};
  }
  return source.numel() == 1 ? Reason::whole_reduction : Reason::other_index;
}

std::variant<Domain, Reason> Domains::join(Domain a, Domain b,
                                           const std::vector<const Link*>& links) {
  if (a.leader == ir::kNone && (b.leader != ir::kNone || a.elements < b.elements)) std::swap(a, b);
  std::optional<Reason> obstacle;
  if (a.leader != ir::kNone) {
    // It takes only the maps that follow it, and a scatter has no place for even those.
    if (shape(b) != ir::KernelShape::map || shape(a) == ir::KernelShape::scatter || links.empty()) {
      return Reason::own_kernel;
    }
    if (ir::calls_library(graph_[a.leader])) return Reason::own_kernel;
    if (b.elements != a.elements && b.elements > 1) obstacle = Reason::other_shape;
  } else if (a.elements == b.elements) {
    if ((a.rows && b.rows && a.rows != b.rows) ||
        (a.columns && b.columns && a.columns != b.columns)) {
      obstacle = Reason::other_dims;
    }
    if (!a.rows) a.rows = b.rows;
    if (!a.columns) a.columns = b.columns;
    if (a.rows && a.columns && !can_sum_columns_of_rows(a)) obstacle = Reason::other_dims;
  } else {
    const bool maps_results =
        a.sweep() && a.sweep()->parts == 1 && !b.sweep() && a.sweep()->results == b.elements;
    if (!maps_results && b.elements > 1) obstacle = Reason::other_shape;
  }
  // What is wrong with a link tells the user more than what is wrong with the shapes.
  for (const Link* link : links) {
    const std::optional<Reason> fault = admit(*link, a);
    if (fault && (fault != Reason::other_index || obstacle != Reason::other_dims)) return *fault;
  }
  if (obstacle) return *obstacle;
  return a;
}

ir::Level Domains::level(Id root, const Domain& domain) const {
  const ir::Value& value = graph_[root];
  if (root == domain.leader) return ir::Level::element;
  if (value.op == Op::reduce_parts) {
    const bool crosses_rows = domain.rows && !ir::Rows(graph_, root).along_last;
    return crosses_rows ? ir::Level::column_sum : ir::Level::reduced;
  }
  if (domain.sweep() && value.numel() == domain.sweep()->results) return ir::Level::reduced;
  if (domain.leader != ir::kNone && domain.elements == 1) return ir::Level::element;
  return value.numel() == 1 ? ir::Level::total : ir::Level::element;
}

}  // namespace lazyfuse::passes
