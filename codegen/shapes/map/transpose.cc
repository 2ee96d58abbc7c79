// A map whose inputs lie in memory along another dim than its outputs. Each block reads a tile
// along that dim, turns it on its way into shared memory, and then visits it along the last dim.
#include <algorithm>

#include "codegen/parts/writer.h"
#include "codegen/shapes/shapes.h"

namespace lazyfuse::codegen {
namespace {

using ir::ceil_div;
using ir::Index;

// A tile's rows lie along the last dim, and its columns along the dim that is read.
struct Tile {
  Tile(const Job& job, const Transposition& transposition, int lanes);

  int element_bytes = 1;  // Of the widest read.
  int capacity = 0;       // In elements.
  int width = 0;          // These two are powers of two.
  int height = 0;
  int pitch = 0;  // One vector more than the width spreads a column over the banks.
};

Tile::Tile(const Job& job, const Transposition& transposition, int lanes) {
  constexpr int kBytes = 16384;
  constexpr int kLeastHeight = 4;
  for (const StridedRead& read : transposition.reads) {
    element_bytes = std::max<int>(element_bytes, element_size(job.graph()[read.id].dtype));
  }
  const int elements = kBytes / std::min(element_bytes, 4);
  capacity = elements / 4 * 5;

  // Ragged rows are longer, since both ends of each are slow.
  const int usual = (element_bytes < 4 ? 128 : 64) * (transposition.shape[-1] % lanes == 0 ? 1 : 2);
  const int to_fill = elements / power_of_two(transposition.shape[transposition.dim], elements);
  width = std::min(std::max(power_of_two(transposition.shape[-1], usual), to_fill),
                   elements / kLeastHeight);
  pitch = width + std::max(lanes, 8);
  height = elements / width;
  while (height * pitch > capacity) height /= 2;
}

class TransposeKernel {
 public:
  TransposeKernel(const Job& job, const Transposition& transposition, const Tile& tile, int lanes)
      : job_(job),
        transposition_(transposition),
        lanes_(lanes),
        tile_(tile),
        writer_(job, transposition.shape, job.target.is_gpu() ? kBlockThreads : 1, lanes),
        b_(writer_.builder),
        pitch_(b_.size(tile_.pitch)) {
    for (const StridedRead& read : transposition.reads) {
      arrays_.push_back(b_.shared_array(job.graph()[read.id].dtype, tile_.capacity));
    }
  }

  ir::Launch write() && {
    constexpr int kInLine = 32;  // Of the narrowest floats.
    if (results_outgrow_caches(job_) && transposition_.shape[-1] % kInLine == 0) {
      writer_.elements.stream_results();
    }
    Shape grid = transposition_.shape;
    grid[-1] = ceil_div(grid[-1], tile_.width);
    grid[transposition_.dim] = ceil_div(grid[transposition_.dim], tile_.height);
    const int64_t tiles = ir::numel(grid);
    const int64_t least = is_gpu() ? 1 : ceil_div(kCpuBlockElements, tile_.capacity);
    const int64_t tiles_per_block = std::max(least, ceil_div(tiles, most_blocks(job_)));

    const auto [start, end] = b_.share_of(tiles, tiles_per_block);
    b_.loop(start, end, 1, [&](Val tile) {
      locate(tile, grid);
      fill();
      b_.barrier();
      visit();
      b_.barrier();
    });
    return std::move(writer_).finish(ceil_div(tiles, tiles_per_block));
  }

 private:
  bool is_gpu() const { return job_.target.is_gpu(); }
  int last_dim() const { return ir::rank(transposition_.shape) - 1; }
  bool is_ragged() const { return transposition_.shape[-1] % lanes_ != 0; }

  void locate(Val tile, const Shape& grid) {
    corner_.resize(grid.size());
    // Tiles share cache lines with their neighbours both ways, so the shorter way is walked first.
    const bool is_down_first = grid[transposition_.dim] < grid[-1];
    const Val first = split_off(tile, is_down_first ? grid[transposition_.dim] : grid[-1]);
    const Val second = split_off(tile, is_down_first ? grid[-1] : grid[transposition_.dim]);
    const Val goes_down = b_.parameter(bool_, {.value = is_down_first ? 1U : 0U});
    corner_[transposition_.dim] = select(goes_down, first, second);
    corner_.back() = select(goes_down, second, first);
    for (int dim = last_dim() - 1; dim >= 0; --dim) {
      if (dim != transposition_.dim) corner_[dim] = split_off(tile, grid[dim]);
    }
    const auto scale = [&](int dim, int extent) {
      corner_[dim] = corner_[dim] * b_.size(extent);
      return min(b_.size(transposition_.shape[dim]) - corner_[dim], b_.size(extent));
    };
    rows_ = scale(transposition_.dim, tile_.height);
    columns_ = scale(last_dim(), tile_.width);
  }

  // Gives `use` each pair of numbers below the counts. Neighbouring threads differ in the first,
  // whose count is at most `most_fast`, a power of two.
  void share_out(Val fast_count, int most_fast, Val slow_count,
                 absl::FunctionRef<void(Val, Val)> use) {
    const Val zero = b_.number(0);
    if (!is_gpu()) {
      return b_.loop(zero, slow_count, 1, [&](Val slow) {
        b_.loop(zero, fast_count, 1, [&](Val fast) { use(fast, slow); });
      });
    }
    const Val shift = b_.shift_for(most_fast);
    const Val mask = b_.size(most_fast - 1);
    b_.loop(b_.thread(), slow_count << shift, kBlockThreads, [&](Val both) {
      b_.when((both & mask) < fast_count, [&] { use(both & mask, both >> shift); });
    });
  }

  // A place in the tile, with lanes along `dim` that start at a multiple of `multiple`.
  ir::Place place(Val row, Val column, int dim = 0, int lanes = 1, int multiple = 1) {
    std::vector<Val> coordinates = corner_;
    coordinates[transposition_.dim] = corner_[transposition_.dim] + row;
    coordinates.back() = corner_.back() + column;
    ir::Place place;
    for (int each = 0; each <= last_dim(); ++each) {
      const int own_lanes = each == dim ? lanes : 1;
      const Index start =
          writer_.indexer.variable(coordinates[each], {0, transposition_.shape[each] - own_lanes},
                                   each == dim ? multiple : 1);
      place.push_back(start + writer_.indexer.lane(own_lanes));
    }
    return place;
  }

  // Small elements are worth loading in vectors even where those are not aligned.
  void fill() {
    const int64_t extent = transposition_.shape[transposition_.dim];
    const int lanes = std::min(job_.target.vector_bytes / tile_.element_bytes, 16);
    const bool is_whole = extent % lanes == 0;
    if (lanes > std::min<int64_t>(extent, tile_.height) || !(is_whole || tile_.element_bytes < 4)) {
      return fill_rows(b_.number(0), rows_, tile_.height, 1);
    }
    fill_rows(b_.number(0), rows_, tile_.height, lanes);
    if (!is_whole) fill_rows(rows_ & -lanes, rows_ & (lanes - 1), lanes, 1);
  }

  // A thread loads a few neighbouring columns, and stores what they have of each row as a vector.
  // Columns past the last repeat it.
  void fill_rows(Val first_row, Val count, int most, int lanes) {
    const int group = is_gpu() && lanes > 1 ? 4 : 8;
    const Val groups = (columns_ + (group - 1)) >> std::countr_zero<unsigned>(group);
    const Val vectors = count >> std::countr_zero<unsigned>(lanes);
    share_out(vectors, most / lanes, groups, [&](Val vector, Val which) {
      const Val row = first_row + vector * lanes;
      const Val column = which * group;
      std::vector<ir::Place> places(group);
      for (int k = 0; k < group; ++k) {
        places[k] = place(row, min(column + k, columns_ - 1), transposition_.dim, lanes, lanes);
      }
      for (size_t i = 0; i < arrays_.size(); ++i) {
        const StridedRead& read = transposition_.reads[i];
        std::vector<Val> loaded(group);
        for (int k = 0; k < group; ++k)
          loaded[k] = writer_.elements.load(read.id, read.position(places[k]));
        for (int lane = 0; lane < lanes; ++lane) {
          std::vector<Val> in_row(group);
          for (int k = 0; k < group; ++k) in_row[k] = extract(loaded[k], lane);
          b_.store(arrays_[i], row * pitch_ + column + pitch_ * lane, b_.pack(in_row), true);
        }
      }
    });
  }

  // Vectors start wherever the flat domain is aligned, and leave both ends of a row to scalars.
  void visit() {
    const auto skew_of = [&](Val row) {
      if (!is_ragged()) return b_.number(0);
      const Index start = writer_.algebra.flatten(place(row, b_.number(0)), transposition_.shape);
      return (b_.number(0) - writer_.indexer.emit(start)) & (lanes_ - 1);
    };
    const Val vectors = columns_ >> std::countr_zero<unsigned>(lanes_);
    share_out(vectors, std::max(tile_.width / lanes_, 1), rows_, [&](Val vector, Val row) {
      const Val column = vector * lanes_ + skew_of(row);
      b_.when(column + lanes_ <= columns_, [&] { visit_cell(row, column, lanes_); });
    });
    if (!is_ragged()) return;
    share_out(b_.number(lanes_), lanes_, rows_, [&](Val first, Val row) {
      const Val skew = skew_of(row);
      const Val in_vectors = max(columns_ - skew, 0) & -lanes_;
      b_.loop(first, columns_ - in_vectors, lanes_,
              [&](Val step) { visit_cell(row, select(step < skew, step, step + in_vectors), 1); });
    });
  }

  void visit_cell(Val row, Val column, int lanes) {
    const Cell cell{place(row, column, last_dim(), lanes, is_ragged() ? 1 : lanes), lanes};
    if (is_ragged() && lanes > 1) {
      const Index flat =
          writer_.algebra.flatten(cell.place, transposition_.shape) - writer_.indexer.lane(lanes);
      writer_.indexer.provide(flat, writer_.indexer.emit(flat), lanes);
    }
    for (size_t i = 0; i < arrays_.size(); ++i) {
      const StridedRead& read = transposition_.reads[i];
      const Val loaded = b_.load(arrays_[i], row * pitch_ + column, lanes, !is_ragged());
      writer_.elements.provide_load(read.id, read.position(cell.place), loaded);
    }
    writer_.visit({&cell, 1});
  }

  const Job& job_;
  const Transposition& transposition_;
  int lanes_;
  Tile tile_;
  Writer writer_;
  Builder& b_;
  Val pitch_;
  std::vector<int> arrays_;  // For each read.
  std::vector<Val> corner_;  // Where the tile in hand starts.
  Val rows_;                 // How much of that tile lies inside the domain.
  Val columns_;
};

}  // namespace

ir::Launch lower_transpose(const Job& job, Transposition transposition, int lanes) {
  constexpr int64_t kMostSharedBytes = 48 * 1024;
  const int64_t length = transposition.shape[-1];
  if (length % lanes != 0 && length < 4 * int64_t{lanes}) lanes = 1;
  const Tile tile(job, transposition, lanes);
  int64_t bytes = 0;
  std::erase_if(transposition.reads, [&](const StridedRead& read) {
    bytes += tile.capacity * element_size(job.graph()[read.id].dtype);
    return bytes > kMostSharedBytes;
  });
  ir::Launch launch = TransposeKernel(job, transposition, tile, lanes).write();
  return tile.element_bytes == 1 ? with_resident_blocks(job, 6, std::move(launch)) : launch;
}

}  // namespace lazyfuse::codegen
