#include "passes/fusion/fusion.h"

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>

#include <algorithm>

#include "ir/plan/nest.h"
#include "passes/cost_model.h"
#include "passes/fusion/combos.h"
#include "passes/fusion/domain.h"
#include "passes/fusion/kernel_order.h"
#include "passes/memory/in_place.h"
#include "passes/memory/order.h"

namespace lazyfuse::passes {
namespace {

using ir::Id;
using ir::Reason;

// A kernel in the making. It is named by the id of one of its roots.
struct Cluster {
  Domain domain;
  std::vector<Id> roots;
  absl::btree_set<Id> buffers;  // What it reads, and its outputs.
  KernelCode code;
  // The work of one root of each common fingerprint, and of all the others that repeat those.
  absl::flat_hash_map<uint64_t, int64_t> common{};
  int64_t repeated_work = 0;
};

int64_t repeated_work(const Cluster& a, const Cluster& b) {
  int64_t work = a.repeated_work + b.repeated_work;
  for (const auto& [fingerprint, each] : b.common)
    work += a.common.contains(fingerprint) ? each : 0;
  return work;
}

struct Candidate {
  int64_t bytes_saved;
  Id a;
  Id b;
};

// How many earlier kernels of a kind each kernel tries to join.
constexpr size_t kPartnersTried = 4;

class Fuser {
 public:
  Fuser(const ir::Graph& graph, const Roots& roots, const ir::Target& target,
        const CodeLimits& limits)
      : graph_(graph),
        limits_(limits),
        is_root_(roots.is_root),
        fingerprints_(fingerprints(graph, is_root_)),
        domains_(graph, target),
        order_(graph.size()),
        cluster_of_(graph.size(), ir::kNone),
        links_(graph.size()),
        readers_(graph.size()),
        is_output_(graph.size()) {
    for (const Id output : graph.outputs) is_output_[output] = true;
    absl::flat_hash_map<uint64_t, int> counts;
    for (Id id = 0; id < graph.size(); ++id) {
      if (is_root_[id]) ++counts[fingerprints_[id]];
    }
    for (Id id = 0; id < graph.size(); ++id) {
      if (!is_root_[id]) continue;
      add_root(id, roots);
      const int count = counts[fingerprints_[id]];
      const int64_t work = total(roots.cones[id], &Step::work) + kWorkOfAnyRoot;
      if (count >= kFewestRootsToShareCode && count * work >= kLeastWorkToShareCode) {
        clusters_.at(id).common[fingerprints_[id]] = work;
      }
    }
  }

  // Computing a square once saves more than any bytes do. The maps of a row's results come next,
  // since those of a product's may read them.
  void merge_nests() {
    absl::flat_hash_map<Id, std::vector<Id>> nests_of;  // For each square.
    for (Id id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op != ir::Op::nest) continue;
      for (const Id square : ir::squares_of(graph_, {&id, 1})) {
        for (const Id earlier : nests_of[square]) {
          if (cluster_of_[earlier] != cluster_of_[id]) try_merge(earlier, id);
        }
        nests_of[square].push_back(id);
      }
    }
    for (Id id = 0; id < graph_.size() && !nests_of.empty(); ++id) {
      for (const Link& link : links_[id]) {
        if (!is_root_[link.source] || cluster_of_[link.source] == cluster_of_[id]) continue;
        const Domain& domain = clusters_.at(cluster_of_[link.source]).domain;
        if (!domain.nests.empty() && domain.rows && domain.rows->results == graph_[id].numel()) {
          try_merge(link.source, id);
        }
      }
    }
  }

  void merge_by_savings() {
    std::vector<Candidate> candidates;
    for (Id id = 0; id < graph_.size(); ++id) {
      const std::vector<Id>& readers = readers_[id];
      for (size_t i = 0; i < readers.size(); ++i) {
        if (is_root_[id]) candidates.push_back({2 * graph_[id].bytes(), id, readers[i]});
        for (size_t j = i - std::min(i, kPartnersTried); j < i; ++j) {
          candidates.push_back({shared_bytes(id, readers[j], readers[i]), readers[j], readers[i]});
        }
      }
    }
    std::erase_if(candidates, [](const Candidate& pair) { return pair.bytes_saved == 0; });
    std::ranges::stable_sort(candidates, std::greater{}, &Candidate::bytes_saved);

    // One merge can clear the way for another that saves more. So the larger savings get their
    // turn again before a small one, which might stand in their way, is taken.
    constexpr int kMostRetries = 8;
    std::vector<Candidate> refused;
    for (const Candidate& pair : candidates) {
      if (cluster_of_[pair.a] == cluster_of_[pair.b]) continue;
      if (!try_merge(pair.a, pair.b)) {
        refused.push_back(pair);
        continue;
      }
      for (int round = 0; round < kMostRetries; ++round) {
        if (!retry(refused, pair.a)) break;
      }
    }
  }

  void merge_to_save_launches() {
    absl::flat_hash_map<int64_t, std::vector<Id>> by_elements;
    std::vector<Id> all;
    const auto join_one_of = [&](const std::vector<Id>& partners, Id id) {
      return std::ranges::any_of(partners | std::views::reverse | std::views::take(kPartnersTried),
                                 [&](Id partner) { return try_merge(partner, id); });
    };
    std::vector<Id> numbers;  // Kernels of one element, which can ride on any other.
    for (const std::vector<Id>& combo : clusters_in_combos()) {
      if (combo.size() > 1) continue;  // It saves launches already, with a smaller kernel.
      const Id id = combo[0];
      const int64_t elements = clusters_.at(id).domain.elements;
      if (elements == 1) {
        numbers.push_back(id);
      } else if (elements > kMostElementsToShareLaunch || !join_one_of(by_elements[elements], id)) {
        by_elements[elements].push_back(id);
        all.push_back(id);
      }
    }
    for (const Id id : numbers) {
      if (!join_one_of(all, id)) all.push_back(id);
    }
  }

  std::vector<ir::Group> groups(bool fused) {
    std::vector<ir::Group> groups;
    for (const std::vector<Id>& combo : clusters_in_combos(fused)) {
      for (const Id id : combo) {
        groups.push_back(to_group(id, fused));
        groups.back().beside_previous = id != combo[0];
      }
    }
    return groups;
  }

 private:
  void add_root(Id id, const Roots& roots) {
    Cluster cluster{
        domains_.of_root(id, roots.has_ranges[id]), {id}, {}, KernelCode(roots.cones[id])};
    if (is_output_[id]) cluster.buffers.insert(id);
    links_[id] = domains_.reads_of(id, is_root_);
    cluster.domain.transposes = domains_.transposes(id, links_[id]);
    for (const Link& link : links_[id]) {
      if (!cluster.buffers.insert(link.source).second) continue;
      readers_[link.source].push_back(id);
      if (is_root_[link.source]) order_.add_dependency(link.source, id);
    }
    cluster_of_[id] = id;
    clusters_.emplace(id, std::move(cluster));
  }

  // What two readers of a value save by reading it together. A lone number is not worth a tie.
  int64_t shared_bytes(Id id, Id a, Id b) const {
    const int64_t elements = std::min({graph_[id].numel(), ir::numel(ir::domain_of(graph_, a)),
                                       ir::numel(ir::domain_of(graph_, b))});
    return elements == 1 ? 0 : elements * element_size(graph_[id].dtype);
  }

  // Tries again the latest refused pairs that involve a cluster which has just grown.
  bool retry(const std::vector<Candidate>& refused, Id grown) {
    constexpr size_t kPairsRetried = 64;
    const size_t first = refused.size() - std::min(refused.size(), kPairsRetried);
    bool merged = false;
    ir::Ids unwilling;  // Clusters that have refused it as it is now.
    for (const Candidate& pair : refused | std::views::drop(first)) {
      const Id cluster = cluster_of_[grown];
      if ((cluster_of_[pair.a] == cluster) == (cluster_of_[pair.b] == cluster)) continue;
      const Id other = cluster_of_[cluster_of_[pair.a] == cluster ? pair.b : pair.a];
      if (std::ranges::count(unwilling, other) > 0) continue;
      unwilling.push_back(other);
      if (try_merge(pair.a, pair.b)) {
        merged = true;
        unwilling.clear();
      }
    }
    return merged;
  }

  bool is_too_much_code(const Cluster& a, const Cluster& b) const {
    return repeated_work(a, b) > kMostRepeatedWork || !a.code.fits_with(b.code, limits_);
  }

  // The two clusters as one, or why they cannot be. The order of kernels is checked apart.
  std::variant<Domain, Reason> join(Id a, Id b) {
    const Cluster& first = clusters_.at(a);
    const Cluster& second = clusters_.at(b);
    std::vector<const Link*> between;
    for (const auto& [readers, sources] : {std::pair(&first, b), std::pair(&second, a)}) {
      for (const Id root : readers->roots) {
        for (const Link& link : links_[root]) {
          if (cluster_of_[link.source] == sources) between.push_back(&link);
        }
      }
    }
    std::variant<Domain, Reason> joined = domains_.join(first.domain, second.domain, between);
    if (std::holds_alternative<Reason>(joined)) return joined;

    const size_t new_buffers =
        std::ranges::count_if(second.buffers, [&](Id id) { return !first.buffers.contains(id); });
    if (is_too_much_code(first, second) ||
        first.buffers.size() + new_buffers > kMostBuffersInKernel) {
      return Reason::too_large;
    }
    return joined;
  }

  bool try_merge(Id root_a, Id root_b) {
    Id kept = cluster_of_[root_a];
    Id gone = cluster_of_[root_b];
    if (is_too_much_code(clusters_.at(kept), clusters_.at(gone))) return false;  // A quick refusal.
    if (clusters_.at(kept).roots.size() < clusters_.at(gone).roots.size()) std::swap(kept, gone);
    std::variant<Domain, Reason> joined = join(kept, gone);
    if (std::holds_alternative<Reason>(joined) || !order_.merge(kept, gone)) return false;

    Cluster absorbed = std::move(clusters_.extract(gone).mapped());
    Cluster& cluster = clusters_.at(kept);
    cluster.domain = std::get<Domain>(std::move(joined));
    cluster.repeated_work = repeated_work(cluster, absorbed);
    cluster.common.merge(absorbed.common);
    cluster.code.take(std::move(absorbed.code));
    cluster.buffers.merge(absorbed.buffers);
    for (const Id root : absorbed.roots) {
      cluster.roots.push_back(root);
      cluster_of_[root] = kept;
    }
    absl::erase_if(cluster.buffers,
                   [&](Id id) { return cluster_of_[id] == kept && !is_stored(id); });
    return true;
  }

  std::vector<std::vector<Id>> clusters_in_combos(bool fused = true) const {
    const auto ids = std::views::keys(clusters_);
    std::vector<Id> sorted(ids.begin(), ids.end());
    std::ranges::sort(sorted, {}, [this](Id id) { return order_.position(id); });
    sorted = in_frugal_order(sorted);
    std::vector<int> position_of(graph_.size());
    std::vector<KernelSketch> sketches;
    for (const Id id : sorted) {
      position_of[id] = static_cast<int>(sketches.size());
      sketches.push_back(sketch(clusters_.at(id), position_of));
      if (!fused) sketches.back().fingerprint = 0;
    }
    std::vector<std::vector<Id>> combos = form_combos(sketches);
    for (std::vector<Id>& combo : combos) {
      for (Id& member : combo) member = sorted[member];
    }
    return combos;
  }

  std::vector<Id> in_frugal_order(const std::vector<Id>& names) const {
    std::vector<KernelBuffers> kernels;
    for (const Id name : names) {
      KernelBuffers& kernel = kernels.emplace_back();
      const Cluster& cluster = clusters_.at(name);
      std::ranges::copy_if(cluster.roots, std::back_inserter(kernel.writes),
                           [&](Id id) { return is_stored(id); });
      std::ranges::copy_if(cluster.buffers, std::back_inserter(kernel.reads),
                           [&](Id id) { return is_read_by(name, id); });
    }
    std::vector<Id> ordered;
    for (const int position : order_to_free_memory(graph_, kernels)) {
      ordered.push_back(names[position]);
    }
    return ordered;
  }

  KernelSketch sketch(const Cluster& cluster, const std::vector<int>& position_of) const {
    KernelSketch sketch;
    for (const Id id : cluster.roots) {
      sketch.fingerprint += fingerprints_[id];
      if (!is_output_[id] && is_stored(id)) sketch.temporary_bytes += graph_[id].bytes();
    }
    for (const Id id : cluster.buffers) {
      if (!is_root_[id] || cluster_of_[id] == cluster_of_[cluster.roots[0]]) continue;
      sketch.sources.push_back(position_of[cluster_of_[id]]);
      if (!is_output_[id]) sketch.temporary_bytes += graph_[id].bytes();
    }
    // A table costs registers, which only a map has to spare.
    const Domain& domain = cluster.domain;
    const bool pays = !domain.sweep() || domain.elements <= kMostElementsToShareLaunch;
    if (!pays || domain.leader != ir::kNone || domain.elements == 1) sketch.fingerprint = 0;
    return sketch;
  }

  Id reader_elsewhere(Id root) const {
    for (const Id reader : readers_[root]) {
      if (cluster_of_[reader] != cluster_of_[root]) return reader;
    }
    return ir::kNone;
  }

  bool is_stored(Id root) const { return is_output_[root] || reader_elsewhere(root) != ir::kNone; }

  Reason reason_to_store(Id root, bool fused) {
    if (reader_elsewhere(root) == ir::kNone) return Reason::requested;
    if (graph_[root].op == ir::Op::reduce_parts) return Reason::split_reduction;
    if (!fused) return Reason::fusion_off;
    const auto joined = join(cluster_of_[root], cluster_of_[reader_elsewhere(root)]);
    const Reason* reason = std::get_if<Reason>(&joined);
    return reason != nullptr ? *reason : Reason::kernel_between;
  }

  ir::Group to_group(Id name, bool fused) {
    Cluster& cluster = clusters_.at(name);
    std::ranges::sort(cluster.roots);
    const Domain& domain = cluster.domain;
    ir::Group group;
    group.kernel_shape = domains_.kernel_shape(domain);
    group.elements = domain.elements;
    group.leader = domain.leader;
    for (const Id id : cluster.roots) {
      ir::Root root{id, domains_.level(id, cluster.domain), is_stored(id)};
      if (root.stored) root.reason = reason_to_store(id, fused);
      group.roots.push_back(root);
    }

    absl::btree_set<Id> needed;
    for (std::vector<Id> stack = cluster.roots; !stack.empty();) {
      const Id id = stack.back();
      stack.pop_back();
      if (!needed.insert(id).second || is_read_by(name, id)) continue;
      stack.insert(stack.end(), graph_[id].operands.begin(), graph_[id].operands.end());
    }
    for (const Id id : needed) (is_read_by(name, id) ? group.reads : group.values).push_back(id);
    group.overwritable = overwritable_reads(group);
    return group;
  }

  std::vector<Id> overwritable_reads(const ir::Group& group) {
    using enum ir::KernelShape;
    const bool visits_once =
        group.kernel_shape == map || group.kernel_shape == matmul || group.kernel_shape == nest;
    if (!visits_once || group.elements == 1) return {};
    std::vector<Id> ids;
    for (const Id id : group.reads) {
      const auto fits = [&](const ir::Root& root) { return fits_over(graph_, root, id); };
      if (std::ranges::any_of(group.roots, fits)) ids.push_back(id);
    }
    for (const ir::Root& root : group.roots) {
      for (const Link& link : links_[root.id]) {
        if (!domains_.is_one_to_one(link)) std::erase(ids, link.source);
      }
    }
    return ids;
  }

  bool is_read_by(Id cluster, Id id) const {
    return graph_[id].op == ir::Op::input || (is_root_[id] && cluster_of_[id] != cluster);
  }

  const ir::Graph& graph_;
  const CodeLimits& limits_;
  const std::vector<bool>& is_root_;
  const std::vector<uint64_t> fingerprints_;
  Domains domains_;
  KernelOrder order_;
  absl::node_hash_map<Id, Cluster> clusters_;
  // These are indexed by value.
  std::vector<Id> cluster_of_;
  std::vector<std::vector<Link>> links_;  // A root's reads.
  std::vector<std::vector<Id>> readers_;  // The roots that read an input or a root.
  std::vector<bool> is_output_;
};

}  // namespace

std::vector<ir::Group> form_groups(const ir::Graph& graph, const Roots& roots,
                                   const ir::Target& target, bool fuse, const CodeLimits& limits) {
  Fuser fuser(graph, roots, target, limits);
  if (fuse) {
    fuser.merge_nests();
    fuser.merge_by_savings();
    fuser.merge_to_save_launches();
  }
  return fuser.groups(fuse);
}

}  // namespace lazyfuse::passes
