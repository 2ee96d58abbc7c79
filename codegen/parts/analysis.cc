#include "codegen/parts/analysis.h"

#include <absl/container/btree_set.h>

#include <algorithm>
#include <bit>

#include "ir/plan/visits.h"

namespace lazyfuse::codegen {
namespace {

using ir::Atom;
using ir::Id;
using ir::Index;

ir::Footprint trace(const Job& job, ir::IndexAlgebra& algebra, const ir::Place& place,
                    const Shape& shape) {
  return ir::trace_visit(algebra, job.graph(), job.group, place, shape);
}

// The first x at which `scale * x >= bound` has changed its truth.
int64_t turning_point(int64_t scale, int64_t bound) {
  return scale > 0 ? ir::ceil_div(bound, scale) : -bound / -scale + 1;
}

// Whether it is assembled from short bands that hold no whole vectors. Only if each thread takes
// one element do a warp's stores lie close together.
bool has_ragged_bands(const ir::Graph& graph, Id id) {
  if (graph[id].op != ir::Op::assemble) return false;
  const Shape& piece = graph[graph[id].operands[0]].shape;
  const auto& pieces = graph[id].as<ir::Pieces>();
  const int dim = ir::last_real_dim(graph[id].shape);
  return pieces.counts[dim] > 1 && !ir::contains(pieces.interleaved, dim) && piece[dim] > 1 &&
         piece[dim] < ir::kWarpSize && piece[dim] % 4 != 0;
}

}  // namespace

bool Job::reads(Id id) const { return std::ranges::binary_search(group.reads, id); }

bool Job::walks_domain(const ir::Root& root) const {
  return ir::walks_domain(graph(), group, root);
}

DType index_dtype(const Job& job) {
  constexpr int64_t kLargest = int64_t{1} << 29;  // Sums of a few indices must fit as well.
  if (job.needs_wide_indices) return int64;
  for (const std::vector<Id>* ids : {&job.group.reads, &job.group.values}) {
    for (const Id id : *ids) {
      const ir::Value& value = job.graph()[id];
      bool is_large = ir::buffer_elements(value) > kLargest;
      if (value.op == ir::Op::pad || ir::is_fold(value.op)) {  // A crop may hide a large width.
        ir::for_each_word(value.attributes, [&](int64_t x) { is_large |= std::abs(x) > kLargest; });
      }
      if (is_large) return int64;
    }
  }
  return int32;
}

int vector_lanes(const Job& job) {
  int64_t widest = 0;
  if (job.target.is_gpu()) {
    // The widest tensor moves 16 bytes a thread. Wider, a warp's accesses would leave gaps.
    for (const Id id : job.group.reads) {
      const ir::Value& value = job.graph()[id];
      if (value.numel() > job.group.elements / 16)
        widest = std::max(widest, element_size(value.dtype));
    }
    for (const ir::Root& root : job.group.roots) {
      if (!root.stored || root.level != ir::Level::element) continue;
      if (has_ragged_bands(job.graph(), root.id)) return 1;
      widest = std::max(widest, element_size(job.graph()[root.id].dtype));
    }
    return job.target.vector_bytes / static_cast<int>(widest == 0 ? 4 : widest);
  }
  for (const Id id : job.group.values) {
    const DType dtype = job.graph()[id].dtype;
    widest = std::max(widest, ir::is_float(dtype) ? 4 : std::min<int64_t>(element_size(dtype), 4));
  }
  return job.target.vector_bytes / static_cast<int>(widest);
}

int widened_lanes(const Job& job, int lanes, int64_t run) {
  // Under this, compiling would take longer than all runs. But four random words share a counter,
  // so only a wide visit fills a register with counters.
  const bool draws = std::ranges::any_of(
      job.group.values, [&](Id id) { return job.graph()[id].op == ir::Op::random_bits; });
  constexpr int64_t kFewestElements = 1 << 17;
  constexpr size_t kMostValues = 256;
  const int wide = std::min(4 * lanes, 64);
  const bool pays = !job.target.is_gpu() && lanes > 1 &&
                    (draws || job.group.elements >= kFewestElements) &&
                    job.group.values.size() <= kMostValues;
  return pays && (run % wide == 0 || (run >= 4 * wide && run % wide <= run / 32)) ? wide : lanes;
}

bool results_outgrow_caches(const Job& job) {
  constexpr int64_t kLeastBytes = 12 << 20;
  return !job.target.is_gpu() && ir::bytes_written(job.plan, job.group) >= kLeastBytes;
}

absl::flat_hash_map<Id, int> first_passes(const Job& job) {
  absl::flat_hash_map<Id, int> pass_of;
  for (const Id id : job.group.values) {
    int pass = 0;
    for (const Id operand : job.graph()[id].operands) {
      const auto entry = pass_of.find(operand);
      if (entry == pass_of.end()) continue;
      pass = std::max(pass, entry->second + (ir::is_reduction(job.graph()[operand].op) ? 1 : 0));
    }
    pass_of[id] = pass;
  }
  return pass_of;
}

int count_passes(const Job& job) {
  const absl::flat_hash_map<Id, int> pass_of = first_passes(job);
  int passes = 1;
  for (const ir::Root& root : job.group.roots) {
    if (job.walks_domain(root)) passes = std::max(passes, pass_of.at(root.id) + 1);
  }
  return passes;
}

bool has_column_sums(const Job& job) {
  return std::ranges::count(job.group.roots, ir::Level::column_sum, &ir::Root::level) > 0;
}

ir::Rows reduced_rows(const Job& job) {
  for (const ir::Root& root : job.group.roots) {
    if (root.level == ir::Level::reduced && ir::is_reduction(job.graph()[root.id].op)) {
      return {job.graph(), root.id};
    }
    if (root.level == ir::Level::reduced && job.graph()[root.id].op == ir::Op::nest) {
      const int64_t results = job.graph()[root.id].numel();
      return {results, job.group.elements / results};
    }
  }
  return {1, job.group.elements};
}

int64_t run_length(const Job& job, Id id, int dim) {
  const Shape& shape = job.graph()[id].shape;
  if (shape[dim] == 1) return 1;
  ir::IndexAlgebra algebra;
  const ir::Place place = algebra.any_place(shape);
  ir::Footprint footprint(algebra, job.graph());
  footprint.trace(id, place, [&](Id other) { return job.reads(other); });
  int64_t length = shape[dim];
  for (const Atom& atom : atoms_of(place[dim], footprint, algebra)) {
    if (atom.kind == Atom::Kind::quotient && atom.argument == place[dim] &&
        length % atom.constant == 0) {
      length = atom.constant;
    }
  }
  return length;
}

Index StridedRead::position(const ir::Place& place) const {
  Index sum = in_dims.offset;
  for (const ir::Term& term : in_dims.terms) sum = sum + place[term.atom] * term.scale;
  return sum;
}

std::optional<Transposition> find_transposition(const Job& job, const Shape& dims) {
  constexpr int64_t kLeastWidth = 16;  // Under this, caches make up for the stride.
  if (dims.size() < 2 || dims[-1] < kLeastWidth) return std::nullopt;
  ir::IndexAlgebra algebra;
  const ir::Place place = algebra.any_place(dims);

  Transposition found{dims, 0, {}};
  const ir::Footprint footprint = trace(job, algebra, place, dims);
  for (const auto& [id, at, there] : footprint.reads()) {
    if (at.is_constant() || at.terms.back().atom != ir::rank(dims) - 1) continue;
    const auto contiguous =
        std::ranges::find_if(at.terms, [](ir::Term term) { return std::abs(term.scale) == 1; });
    if (contiguous == at.terms.end() || std::abs(at.terms.back().scale) == 1) continue;
    if (found.reads.empty()) found.dim = contiguous->atom;
    if (found.dim == contiguous->atom) found.reads.push_back({id, at});
  }
  if (found.reads.empty()) return std::nullopt;
  return found;
}

ir::Range interior(const Job& job, const ir::Rows& rows) {
  return interior(job, rows, {0, rows.length - 1});
}

ir::Range interior(const Job& job, const ir::Rows& rows, ir::Range columns) {
  constexpr int kMostRounds = 8;  // Each sees through one more layer of nested pads.
  for (int round = 0; round < kMostRounds; ++round) {
    ir::IndexAlgebra algebra;
    const Index row = algebra.variable({0, rows.results - 1});
    const Index column = algebra.variable(columns);
    const ir::Footprint footprint =
        trace(job, algebra, rows.place(algebra, row, column), rows.shape);

    absl::btree_set<int64_t> cuts{columns.low, columns.high + 1};
    const auto cut = [&](const Atom& atom, int64_t bound) {
      const int64_t point = turning_point(atom.argument.terms[0].scale, bound);
      cuts.insert(std::clamp(point, columns.low, columns.high + 1));
    };
    for (const Atom& atom : atoms_of(column, footprint, algebra)) {
      if (atom.kind == Atom::Kind::at_least) cut(atom, atom.constant);
      if (atom.kind != Atom::Kind::clamp) continue;
      cut(atom, atom.range.low);
      cut(atom, atom.range.high + 1);
    }
    if (cuts.size() == 2) break;

    columns = {0, -1};
    for (auto start = cuts.begin(), end = std::next(start); end != cuts.end(); start = end++) {
      if (*end - *start > columns.count()) columns = {*start, *end - 1};
    }
  }
  return columns;
}

std::vector<ir::Footprint::Read> reads_of_row(const Job& job, const ir::Rows& rows,
                                              ir::IndexAlgebra& algebra, const Index& row) {
  const ir::Place place = rows.place(algebra, row, algebra.variable({0, rows.length - 1}));
  std::vector<ir::Footprint::Read> reads = trace(job, algebra, place, rows.shape).reads();

  std::vector<bool> is_fixed;  // For each atom, whether the row decides it.
  const auto has_fixed_atoms = [&](const Index& index) {
    return std::ranges::all_of(index.terms,
                               [&](ir::Term term) -> bool { return is_fixed[term.atom]; });
  };
  for (int id = 0; id < algebra.atom_count(); ++id) {
    const Atom& atom = algebra.atom(id);
    is_fixed.push_back(atom.kind == Atom::Kind::variable ? row == Index(ir::Term{id})
                                                         : has_fixed_atoms(atom.argument));
  }
  std::erase_if(reads, [&](const auto& read) { return !has_fixed_atoms(read.at); });
  return reads;
}

int elements_in_registers(const Job& job, const ir::Rows& rows) {
  constexpr size_t kRegisters = 128;
  ir::IndexAlgebra algebra;
  const Index row = algebra.variable({0, rows.results - 1});
  const ir::Place place = rows.place(algebra, row, algebra.variable({0, rows.length - 1}));
  const size_t loads = trace(job, algebra, place, rows.shape).reads().size() -
                       reads_of_row(job, rows, algebra, row).size();
  const size_t sums = std::ranges::count(job.group.roots, ir::Level::column_sum, &ir::Root::level);
  // A sum has a term and a total.
  const size_t elements = kRegisters / std::max<size_t>(loads + 2 * sums, 1);
  return static_cast<int>(std::bit_floor(std::max<size_t>(elements, 1)));
}

std::vector<Id> dense_reads(const Job& job, const ir::Rows& rows) {
  ir::IndexAlgebra algebra;
  const Index row = algebra.variable({0, rows.results - 1});
  const ir::Place place = rows.place(algebra, row, algebra.variable({0, rows.length - 1}));
  const Index own = algebra.flatten(place, rows.shape);
  const ir::Footprint footprint = trace(job, algebra, place, rows.shape);
  std::vector<Id> ids;
  for (const ir::Footprint::Read& read : footprint.reads()) {
    if (read.at == own && std::ranges::count(ids, read.id) == 0) ids.push_back(read.id);
  }
  return ids;
}

}  // namespace lazyfuse::codegen
