// A batch kernel's block takes a few items through all the stages. The lanes of a vector are one
// element of several items, so they share all index arithmetic, however an item is shuffled.
#include <algorithm>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"
#include "ir/kernel/pressure.h"
#include "ir/plan/visits.h"

namespace lazyfuse::codegen {
namespace {

using ir::Id;
using ir::Index;

class BatchKernel {
 public:
  BatchKernel(const Job& job, int lanes)
      : job_(job),
        items_(job.group.stages[0].shape[0]),
        tile_(static_cast<int>(job.group.cuts[0].tile)),
        lanes_(std::min(lanes, tile_)),
        writer_(job, {}, threads(), lanes_),
        b_(writer_.builder) {
    for (const auto [dtype, size] : ir::slots_of(job.graph(), job.group)) {
      arrays_.push_back(b_.shared_array(dtype, size));
    }
  }

  ir::Launch write() && {
    const int64_t tiles =
        job_.target.is_gpu() ? 1 : ir::ceil_div(kCpuBlockElements, tile_ * longest());
    const int64_t share = tile_ * std::max(tiles, ir::ceil_div(items_, tile_ * kMostBlocks));
    const auto [start, end] = b_.share_of(items_, share);
    b_.loop(start, end, tile_, [&](Val first) {
      for (const ir::Stage& stage : job_.group.stages) run(stage, first);
    });
    ir::Launch launch = std::move(writer_).finish(ir::ceil_div(items_, share));
    constexpr int kMostWordsToRation = 96;  // With more, its spills would cost more than it gains.
    if (job_.target.is_gpu() && ir::register_pressure(launch.kernel) <= kMostWordsToRation)
      launch.kernel.resident_blocks =
          ir::kResidentStencils * kBlockThreads / std::max(threads(), 128);
    return launch;
  }

 private:
  struct Store {
    Id id;
    Val positions;
    Val values;
  };

  int64_t longest() const { return job_.group.elements / items_; }
  int vectors() const { return tile_ / lanes_; }

  int threads() const {
    if (!job_.target.is_gpu()) return 1;
    return std::max(power_of_two(longest() * vectors(), kBlockThreads), ir::kWarpSize);
  }

  void run(const ir::Stage& stage, Val first_item) {
    const Val member = (b_.thread() & (std::min(vectors(), b_.threads()) - 1)) * lanes_;
    const int teams = std::max(b_.threads() / vectors(), 1);
    const Val team = b_.threads() == 1 ? b_.number(0) : apply(ir::Op::div, b_.thread(), vectors());
    const Val left = min(b_.size(items_) - first_item, tile_);
    b_.loop(member, left, b_.threads() * lanes_, [&](Val place_in_tile) {
      choose_items(first_item, place_in_tile);
      b_.loop(team, b_.size(stage.shape[1]), teams, [&](Val element) { visit(stage, element); });
    });
    b_.barrier();
    for (const auto [id, slot] : stage.kept) {
      writer_.elements.provide_source(id, [this, id, slot](const ir::Place& place) {
        const Index position = writer_.algebra.flatten(place, job_.graph()[id].shape);
        return writer_.indexer.load(arrays_[slot], spot(id, position));
      });
    }
  }

  // The lanes past the last item do its work again, but store nothing.
  void choose_items(Val first_item, Val place_in_tile) {
    Indexer& indexer = writer_.indexer;
    in_tile_ = indexer.variable(place_in_tile, {0, tile_ - lanes_}, lanes_) + indexer.lane(lanes_);
    const Val wanted = first_item + indexer.emit(in_tile_);
    item_ = indexer.variable(min(wanted, b_.size(items_ - 1)), {0, items_ - 1});
    items_left_ = b_.size(items_) - (first_item + place_in_tile);
  }

  void visit(const ir::Stage& stage, Val element) {
    Indexer& indexer = writer_.indexer;
    const int64_t length = stage.shape[1];
    const ir::Place place{item_, length == 1 ? 0 : indexer.variable(element, {0, length - 1})};
    std::vector<Store> stores;
    for (const ir::Root& root : stage.map.roots) {
      const auto kept = std::ranges::find(stage.kept, root.id, &ir::Stage::Kept::id);
      for (const auto& [position, value] : results(root.id, place, stage.shape)) {
        if (kept != stage.kept.end())
          indexer.store(arrays_[kept->slot], spot(root.id, position), value);
        if (root.stored) stores.push_back({root.id, indexer.emit(position), splat(value, lanes_)});
      }
    }
    for (int lane = 0; lane < lanes_; ++lane) {
      b_.when(b_.number(lane) < items_left_, [&] {
        for (const auto& [id, positions, values] : stores) {
          const ir::Range all{0, job_.graph()[id].numel() - 1};
          const Index position = indexer.variable(extract(positions, lane), all);
          writer_.elements.store(id, position, extract(values, lane));
        }
      });
    }
  }

  std::vector<Indexer::Element> results(Id id, const ir::Place& place, const Shape& shape) {
    const ir::Place own = writer_.algebra.reshape(place, shape, ir::domain_of(job_.graph(), id));
    if (job_.graph()[id].op == ir::Op::assemble) return writer_.elements.pieces_at(id, own);
    return {{writer_.algebra.flatten(place, shape), writer_.elements.at(id, own)}};
  }

  // Where an element of the items in hand lies in its array.
  Index spot(Id id, const Index& position) const {
    return (position - item_ * (job_.graph()[id].numel() / items_)) * tile_ + in_tile_;
  }

  const Job& job_;
  int64_t items_;
  int tile_;
  int lanes_;
  Writer writer_;
  Builder& b_;
  std::vector<int> arrays_;  // For each slot.
  Index item_;               // These three are of the vector in hand.
  Index in_tile_;
  Val items_left_;
};

}  // namespace

ir::Launch lower_batch(const Job& job, int lanes) {
  constexpr int kMostGpuLanes = 4;
  return BatchKernel(job, job.target.is_gpu() ? std::min(lanes, kMostGpuLanes) : lanes).write();
}

}  // namespace lazyfuse::codegen
