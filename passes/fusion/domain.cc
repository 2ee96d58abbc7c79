#include "passes/fusion/domain.h"

#include "ir/index/product.h"
#include "ir/plan/nest.h"
#include "passes/cost_model.h"

namespace lazyfuse::passes {

using ir::Id;
using ir::Index;
using ir::Op;
using ir::Reason;

ir::KernelShape Domains::kernel_shape(const Domain& domain) const {
  if (domain.leader == ir::kNone) {
    if (domain.rows) return ir::KernelShape::row;
    return domain.columns ? ir::KernelShape::column : ir::KernelShape::map;
  }
  switch (ir::info(graph_[domain.leader].op).kind) {
    case ir::OpKind::scan: return ir::KernelShape::scan;
    case ir::OpKind::sort: return ir::KernelShape::sort;
    case ir::OpKind::scatter: return ir::KernelShape::scatter;
    case ir::OpKind::product: return ir::KernelShape::matmul;
    case ir::OpKind::nest: return ir::KernelShape::nest;
    default: ir::fail("this op leads no kernel");
  }
}

Index Domains::position(int64_t elements) {
  if (elements == 1) return 0;
  const auto [entry, is_new] = positions_.try_emplace(elements);
  if (is_new) entry->second = algebra_.variable({0, elements - 1});
  return entry->second;
}

Domain Domains::of_root(Id root, bool has_ranges) {
  Domain domain{.elements = ir::numel(ir::domain_of(graph_, root)), .has_ranges = has_ranges};
  if (ir::leads_kernel(graph_[root].op)) domain.leader = root;
  if (graph_[root].op == Op::nest) domain.nests = {root};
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
  for (const auto& [id, at, place] : footprint.reads()) links.push_back({id, root, at});
  return links;
}

// A remainder is a difference, so the position's own term is the step from one element to the next.
bool Domains::transposes(Id root, const std::vector<Link>& reads) {
  const int64_t elements = graph_[root].numel();
  const bool is_large =
      target_.is_gpu() ? elements > kMostElementsToShareLaunch : outgrows_chip(elements, target_);
  if (!is_large || ir::walks_operands(graph_[root].op) || ir::leads_kernel(graph_[root].op))
    return false;
  const int atom = position(elements).terms[0].atom;
  return std::ranges::any_of(reads, [&](const Link& link) {
    const auto term = std::ranges::find(link.at.terms, atom, &ir::Term::atom);
    return graph_[link.source].numel() == elements && term != link.at.terms.end() &&
           term->scale > ir::kMostInterleaved;
  });
}

// Beside a nest that multiplies, one that only reduces has a result for each row.
bool Domains::take_nests(Domain& domain, const Domain& other) {
  const size_t apart =
      ir::squares_of(graph_, domain.nests).size() + ir::squares_of(graph_, other.nests).size();
  domain.nests.insert(domain.nests.end(), other.nests.begin(), other.nests.end());
  if (ir::squares_of(graph_, domain.nests).size() == apart ||
      !ir::can_share_kernel(graph_, domain.nests, target_)) {
    return false;
  }
  if (ir::only_reduces(graph_[domain.leader])) domain.leader = other.leader;
  if (other.rows) domain.rows = other.rows;
  if (other.elements < domain.elements) {
    const Index row =
        algebra_.quotient(position(domain.elements), domain.elements / other.elements);
    domain.rows = Sweep{row, other.elements};
  }
  return true;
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

// A map's elements cannot read its total, which no block knows before the launch ends. A short map
// can be a row kernel with a single row instead, whose one block reduces first and then maps.
void Domains::reduce_in_one_block(const Link& link, Domain& domain) {
  if (graph_[link.source].numel() == 1 && !is_one_to_one(link) &&
      kernel_shape(domain) == ir::KernelShape::map && domain.elements <= kLongestLoneRow) {
    domain.rows = Sweep{};
  }
}

// A thread has a root's value at hand in two places only: at the element that it is visiting, and
// at the result of that element's row or column. A read from anywhere else needs memory.
std::optional<Reason> Domains::obstacle_to(const Link& link, const Domain& domain) {
  const ir::Value& source = graph_[link.source];
  if (source.op == Op::reduce_parts) return Reason::split_reduction;
  if (ir::leads_kernel(graph_[link.reader].op)) return Reason::own_kernel;
  if (source.op == Op::assemble) return Reason::other_index;
  if (is_one_to_one(link)) return {};

  const int64_t reader_elements = ir::numel(ir::domain_of(graph_, link.reader));
  const std::optional<Sweep>& sweep = domain.sweep();
  if (sweep && sweep->parts == 1 && reader_elements == domain.elements &&
      source.numel() == sweep->results && link.at == sweep->result) {
    return {};
  }
  return source.numel() == 1 ? Reason::whole_reduction : Reason::other_index;
}

// `a` becomes the domain that takes the other in: the one with a leader, or else the larger. `b`
// must walk the same elements, or the results of `a`'s reduction, or a single number.
std::variant<Domain, Reason> Domains::join(Domain a, Domain b,
                                           const std::vector<const Link*>& links) {
  const auto rank = [](const Domain& domain) {
    return std::pair(domain.leader != ir::kNone, domain.elements);
  };
  if (rank(a) < rank(b)) std::swap(a, b);
  const bool maps_results =
      a.sweep() && a.sweep()->parts == 1 && !b.sweep() && a.sweep()->results == b.elements;
  std::optional<Reason> obstacle;
  if (!a.nests.empty() && !b.nests.empty()) {
    if (!take_nests(a, b)) return Reason::own_kernel;
  } else if (a.leader != ir::kNone) {
    // It takes only the maps that follow it, and a scatter has no place for even those.
    if (kernel_shape(b) != ir::KernelShape::map || kernel_shape(a) == ir::KernelShape::scatter ||
        links.empty()) {
      return Reason::own_kernel;
    }
    if (graph_[a.leader].op == Op::library_call) return Reason::own_kernel;
    if (b.elements != a.elements && !maps_results && b.elements > 1) obstacle = Reason::other_shape;
  } else if (a.elements == b.elements) {
    if ((a.rows && b.rows && a.rows != b.rows) ||
        (a.columns && b.columns && a.columns != b.columns)) {
      obstacle = Reason::other_dims;
    }
    if (!a.rows) a.rows = b.rows;
    if (!a.columns) a.columns = b.columns;
    if (a.rows && a.columns && !can_sum_columns_of_rows(a)) obstacle = Reason::other_dims;
  } else if (!maps_results && b.elements > 1) {
    obstacle = Reason::other_shape;
  }
  // What is wrong with a link tells the user more than what is wrong with the shapes.
  for (const Link* link : links) {
    reduce_in_one_block(*link, a);
    const std::optional<Reason> fault = obstacle_to(*link, a);
    if (fault && (fault != Reason::other_index || obstacle != Reason::other_dims)) return *fault;
  }
  if (obstacle) return *obstacle;
  // A thread of a reduction or a leader would run the loops of many ranges, one after another.
  a.has_ranges = a.has_ranges || b.has_ranges;
  if (a.has_ranges && kernel_shape(a) != ir::KernelShape::map) return Reason::own_kernel;
  a.transposes = a.transposes || b.transposes;
  if (a.transposes && kernel_shape(a) != ir::KernelShape::map) return Reason::other_dims;
  return a;
}

ir::Level Domains::level(Id root, const Domain& domain) const {
  const ir::Value& value = graph_[root];
  if (root == domain.leader) return ir::Level::element;
  if (value.op == Op::reduce_parts) {
    const bool crosses_rows = domain.rows && !ir::Rows(graph_, root).along_last;
    return crosses_rows ? ir::Level::column_sum : ir::Level::reduced;
  }
  const int64_t results = graph_[value.op == Op::assemble ? value.operands[0] : root].numel();
  if (domain.sweep() && results == domain.sweep()->results) return ir::Level::reduced;
  if (domain.leader != ir::kNone && domain.elements == 1) return ir::Level::element;
  return results == 1 ? ir::Level::total : ir::Level::element;
}

}  // namespace lazyfuse::passes
