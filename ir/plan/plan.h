// A graph cut into kernels.
#pragma once

#include <string>
#include <vector>

#include "ir/graph/graph.h"
#include "ir/index/index.h"

namespace lazyfuse::ir {

enum class KernelShape : uint8_t {
  map,      // Visits each element once, and may also reduce all of them to one number.
  stencil,  // Runs several maps tile by tile. Each may read the earlier ones near its own place.
  batch,    // Runs several maps on a few items at a time. Each may read all of its own item.
  row,      // Reduces dims that include the last one.
  column,   // Reduces dims that leave the last one.
  // The rest are led by one op that leads_kernel(), and walk its result.
  scan,
  sort,
  scatter,
  matmul,
  nest,
};

// Why a value is in memory.
enum class Reason : uint8_t {
  requested,
  fusion_off,
  other_index,
  whole_reduction,
  other_shape,
  other_dims,
  split_reduction,
  own_kernel,
  kernel_between,
  too_large,
};

// What one step of a kernel's loops computes of a root.
enum class Level : uint8_t {
  element,     // One element of the domain.
  reduced,     // A reduction over the kernel's reduced dims, or a map of such results.
  column_sum,  // In a row kernel, partial reductions across its rows.
  total,       // A reduction of everything, or a map of such results.
};

// A value that a kernel computes once, at its own level of the loops. Every other value is
// computed wherever it is needed.
struct Root {
  Id id = kNone;
  Level level = Level::element;
  bool stored = false;
  Reason reason = Reason::requested;  // If it is stored.
  Id reuses = kNone;                  // One of the group's reads, in whose buffer it is stored.
  bool copies = false;  // A scatter whose base is still needed changes a copy of `reuses` instead.
};

struct Stage;

// How a stencil cuts one dim of its stages.
struct Cut {
  int64_t tile = 1;
  int grain = 1;       // The elements of a cell. It divides the tile and every reach.
  bool wraps = false;  // Past one end of the dim, a reach goes on from the other.
};

// One kernel's work.
struct Group {
  KernelShape kernel_shape = KernelShape::map;
  int64_t elements = 0;     // The size of the domain that it walks.
  std::vector<Root> roots;  // These three lists are in the graph's order.
  std::vector<Id> values;   // Everything that it computes, the roots included.
  std::vector<Id> reads;    // Inputs, and values that earlier groups stored.

  // The root that leads_kernel(), if there is one. Of several nests, it is one of the largest.
  Id leader = kNone;

  // The reads that a map, or one after a product, may be stored over: each thread reads only the
  // elements that it then stores. The kernel is the same whether or not a root does take such a
  // buffer.
  std::vector<Id> overwritable{};
  // This group and the one before it do not depend on each other. In a run of such groups, those
  // whose kernels turn out equal become one combo.
  bool beside_previous = false;

  // Of a stencil or a batch. The fields above then describe all its stages together. A batch's
  // stages have a row for each item, and it cuts only their first dim.
  std::vector<Stage> stages;
  std::vector<Cut> cuts{};

  std::vector<Id> writes() const;  // The stored roots.
};

// One map of a stencil or a batch. For each tile it computes a region: the tile, and what later
// stages read around that.
struct Stage {
  struct Kept {
    Id id;
    int slot;  // Which of the block's arrays holds its region.
  };

  Group map;
  Shape shape;                 // Of its domain, with the stencil's rank.
  std::vector<Range> reach{};  // For each dim, where the region's ends lie from the tile's.
  std::vector<Kept> kept{};    // The roots that later stages read.

  Shape region(const std::vector<Cut>& cuts) const;
};

struct Plan {
  // The simplified graph. Its inputs and scalars keep their numbers. An output has the bytes of
  // the one asked for but perhaps another shape; it may be an input, or repeat another. No group
  // writes an empty one.
  Graph graph;
  std::vector<Group> groups;  // In launch order.
  // For each value of the graph before the passes, the one here with the same bytes, or kNone.
  std::vector<Id> renamed;
  std::vector<bool> overwritten{};  // For each value here, whether a later one takes its buffer.

  // As `renamed`, but kNone too if those bytes do not outlast the plan.
  Id kept(Id asked) const {
    const Id id = renamed[asked];
    return id == kNone || overwritten[id] ? kNone : id;
  }
};

void verify(const Plan& plan);

std::string kernel_name(const Plan& plan, const Group& group);  // A C identifier.
int64_t bytes_read(const Plan& plan, const Group& group);
int64_t bytes_written(const Plan& plan, const Group& group);
const char* name(KernelShape shape);
const char* describe(Reason reason);
std::string stores_text(const Group& group);  // A line for each staged or stored value.
std::string to_string(const Plan& plan);

}  // namespace lazyfuse::ir
