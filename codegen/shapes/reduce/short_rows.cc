// The GPU's kernel for many rows that are short and fill no whole vectors. A block copies a tile of
// them to shared memory in vectors, each thread walks whole rows there, and the results leave in
// vectors again.
#include <algorithm>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Id;
using ir::Index;

// So many rows are a whole number of vectors, whatever their length and dtype.
constexpr int kRowsInVectors = 16;

// The tensors that pass through shared memory.
struct Staging {
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  int64_t capacity = 0;  // In elements of each.
};

Staging choose_staging(const Job& job, const ir::Rows& rows) {
  constexpr int64_t kBytes = 24 << 10;  // As many blocks fit in shared memory as threads allow.
  Staging staging{dense_reads(job, rows), {}};
  for (const ir::Root& root : job.group.roots) {
    const bool is_dense =
        root.level == ir::Level::element && job.graph()[root.id].op != ir::Op::assemble;
    if (root.stored && is_dense) staging.outputs.push_back(root.id);
  }
  int64_t element_bytes = 0;
  for (const std::vector<Id>* ids : {&staging.inputs, &staging.outputs}) {
    for (const Id id : *ids) element_bytes += element_size(job.graph()[id].dtype);
  }
  if (element_bytes > 0) staging.capacity = kBytes / element_bytes;
  return staging;
}

class ShortRowsKernel {
 public:
  ShortRowsKernel(const Job& job, const ir::Rows& rows)
      : job_(job),
        rows_(rows),
        staging_(choose_staging(job, rows)),
        writer_(job, rows.shape, kBlockThreads, 1),
        b_(writer_.builder) {
    for (const std::vector<Id>* ids : {&staging_.inputs, &staging_.outputs}) {
      for (const Id id : *ids)
        tiles_[id] = b_.shared_array(job.graph()[id].dtype, staging_.capacity);
    }
  }

  ir::Launch write() && {
    const int64_t height = tile_height();
    const int64_t rows_per_block =
        ceil_div(ceil_div(rows_.results, height), most_blocks(job_)) * height;
    const auto [start, end] = b_.share_of(rows_.results, rows_per_block);
    const Val step = b_.size(height);
    b_.loop(start, end, step, [&](Val first) { walk_tile(first, min(end - first, step)); });
    return std::move(writer_).finish(ceil_div(rows_.results, rows_per_block));
  }

 private:
  // A few rows still spread over many blocks.
  int64_t tile_height() const {
    const int64_t enough_blocks =
        job_.target.enough_blocks() * job_.target.resident_blocks(kBlockThreads);
    const int64_t most = staging_.capacity / rows_.length;
    const int64_t rows =
        std::min(most, std::max<int64_t>(rows_.results / enough_blocks, kBlockThreads));
    const int unit = rows >= kBlockThreads ? kBlockThreads : kRowsInVectors;
    return rows / unit * unit;
  }

  void walk_tile(Val first_row, Val height) {
    length_ = b_.size(rows_.length);
    origin_ = first_row * length_;
    const Val count = height * length_;
    for (const Id id : staging_.inputs) {
      each_piece(id, count, [&](Val at, const Index& position, int /*lanes*/) {
        b_.async_copy(tiles_[id], at, writer_.elements.load(id, position));
      });
    }
    b_.wait_copies();
    b_.barrier();
    b_.loop(b_.thread(), height, kBlockThreads, [&](Val row) { walk_row(first_row + row, row); });
    b_.barrier();
    for (const Id id : staging_.outputs) {
      each_piece(id, count, [&](Val at, const Index& position, int lanes) {
        writer_.elements.store(id, position, b_.load(tiles_[id], at, lanes, true));
      });
    }
  }

  // Shares out a tensor's tile in vectors, and what is left of the last tile in scalars.
  void each_piece(Id id, Val count, absl::FunctionRef<void(Val, const Index&, int)> use) {
    const auto walk = [&](Val begin, Val end, int lanes) {
      b_.loop(begin + b_.thread() * lanes, end, kBlockThreads * lanes, [&](Val at) {
        const Index first =
            writer_.indexer.variable(origin_ + at, {0, job_.group.elements - lanes}, lanes);
        use(at, first + writer_.indexer.lane(lanes), lanes);
      });
    };
    const auto lanes =
        static_cast<int>(job_.target.vector_bytes / element_size(job_.graph()[id].dtype));
    walk(b_.number(0), count & -lanes, lanes);
    walk(count & -lanes, count, 1);
  }

  void walk_row(Val number, Val in_tile) {
    const Index row = writer_.indexer.variable(number, {0, rows_.results - 1});
    for (const auto& [id, at, place] : reads_of_row(job_, rows_, writer_.algebra, row)) {
      writer_.elements.load(id, at);
    }
    const Val start = in_tile * length_;
    for (int pass = 0; pass < count_passes(job_); ++pass) {
      writer_.begin_pass(pass);
      b_.loop(start, start + length_, 1, [&](Val at) {
        const Index column = writer_.indexer.variable(at - start, {0, rows_.length - 1});
        const Cell cell{rows_.place(writer_.algebra, row, column)};
        const Index flat = writer_.algebra.flatten(cell.place, rows_.shape);
        for (const Id id : staging_.inputs) {
          writer_.elements.provide_load(id, flat, b_.load(tiles_[id], at));
        }
        writer_.visit(std::array{cell}, [&](Id id, Val value) { b_.store(tiles_[id], at, value); });
      });
      writer_.end_pass([](std::span<Partial> /*of_this_thread_alone*/) {});
    }
    writer_.finish_rows(row, 1, {});
  }

  const Job& job_;
  const ir::Rows& rows_;
  Staging staging_;
  Writer writer_;
  Builder& b_;
  absl::flat_hash_map<Id, int> tiles_;
  Val length_;
  Val origin_;  // The flat position of the tile's first element.
};

}  // namespace

bool has_short_rows(const Job& job, const ir::Rows& rows, int lanes) {
  constexpr int kMostVectors = 16;
  const bool is_plain = rows.inner == rows.length && rows.parts == 1 && !has_column_sums(job);
  return job.target.is_gpu() && is_plain && rows.results >= kBlockThreads &&
         rows.length % lanes != 0 && rows.length < kMostVectors * std::max(lanes, 4) &&
         choose_staging(job, rows).capacity >= ir::kWarpSize * rows.length;
}

ir::Launch lower_short_rows(const Job& job, const ir::Rows& rows) {
  return ShortRowsKernel(job, rows).write();
}

}  // namespace lazyfuse::codegen
