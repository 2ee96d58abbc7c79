// The CPU's matmul kernel. A block keeps its tile of sums on the stack and steps along the inner
// dim. At each step it packs a slab of each factor, and sweeps the tile with a patch of registers.
#include <algorithm>

#include "codegen/shapes/matmul/tile.h"

namespace lazyfuse::codegen {
namespace {

// The patch leaves 4 of AVX2's 16 registers for the factors.
constexpr int kPatchRows = 6;
constexpr int kPatchVectors = 2;

// The tile and both slabs take 208 KiB, which a level 2 cache holds.
constexpr int kRows = 144;
constexpr int kLineBytes = 512;  // Of a row of the tile, and of a slab's depth.

class CpuMatmulKernel {
 public:
  CpuMatmulKernel(const Job& job, int element_bytes, int lanes)
      : width_(job.target.vector_bytes / element_bytes),
        panel_(kPatchVectors * width_),
        line_(kLineBytes / element_bytes),
        lanes_(std::min(lanes, width_)),
        writer_(job, job.graph()[job.group.leader].shape, 1, lanes_),
        b_(writer_.builder),
        tile_(job, writer_, kRows, line_),
        sums_(b_.shared_array(tile_.dtype, int64_t{kRows} * line_)),
        left_slab_(b_.shared_array(tile_.dtype, int64_t{kRows} * line_)),
        right_slab_(b_.shared_array(tile_.dtype, int64_t{line_} * line_)) {}

  ir::Launch write() && {
    const bool gathers_left = lanes_ > 1 && tile_.is_scattered(tile_.left, lanes_);
    const bool gathers_right = lanes_ > 1 && tile_.is_scattered(tile_.right, lanes_);
    if (gathers_left) tile_.left.along_inner = false;
    const Val rows = covered(tile_.left);
    const Val columns = covered(tile_.right);
    b_.loop(tile_.inner_begin, tile_.inner_end, line_, [&](Val start) {
      const Val depth = min(tile_.inner_end - start, line_);
      gathers_left ? gather(tile_.left, start, depth) : pack(tile_.left, start, depth);
      gathers_right ? gather(tile_.right, start, depth) : pack(tile_.right, start, depth);
      count(rows, kPatchRows, [&](Val row) {
        count(columns, panel_,
              [&](Val column) { multiply(row, column, depth, tile_.inner_begin < start); });
      });
    });
    count(rows, 1, [&](Val row) {
      walk_line(columns, columns, [&](Val column, int lanes) {
        tile_.deliver(at(tile_.left.first, row), at(tile_.right.first, column),
                      b_.load(sums_, row * line_ + column, lanes));
      });
    });
    return std::move(writer_).finish(tile_.blocks);
  }

 private:
  // How much of a factor's outer dim lies in the tile.
  Val covered(const Factor& factor) {
    return min(b_.size(factor.extent) - factor.first, factor.side);
  }

  // Positions on the stack are 64 bits wide, which lets LLVM turn them into running pointers.
  void count(Val end, int step, absl::FunctionRef<void(Val)> body) {
    b_.loop(b_.constant(int64, 0), cast(end, int64), step, body);
  }
  static Val at(Val first, Val offset) { return first + cast(offset, first.type.dtype); }

  // Visits vectors as far as they fit in `length`, and then single elements up to `end`.
  void walk_line(Val length, Val end, absl::FunctionRef<void(Val, int)> visit) {
    const Val in_vectors = lanes_ > 1 ? length & -lanes_ : b_.number(0);
    if (lanes_ > 1) count(in_vectors, lanes_, [&](Val position) { visit(position, lanes_); });
    b_.loop(cast(in_vectors, int64), cast(end, int64), 1,
            [&](Val position) { visit(position, 1); });
  }

  // The left slab keeps its factor's order, since the patch reads it element by element. The right
  // one is a row of panels, each of them [inner][the patch's columns].
  int outer_stride(const Factor& factor) const {
    return factor.is_left && factor.along_inner ? line_ : 1;
  }
  int inner_stride(const Factor& factor) const {
    if (!factor.is_left) return panel_;
    return factor.along_inner ? 1 : kRows;
  }
  Val slab_position(const Factor& factor, Val outer, Val inner) const {
    if (!factor.is_left) outer = (outer & -panel_) * line_ + (outer & (panel_ - 1));
    return outer * outer_stride(factor) + inner * inner_stride(factor);
  }

  int slab_of(const Factor& factor) const { return factor.is_left ? left_slab_ : right_slab_; }

  // The last row or column is repeated as far as a patch reaches past it.
  Val padded_extent(const Factor& factor) {
    const int patch = factor.is_left ? kPatchRows : panel_;
    return b_.divide(covered(factor) + (patch - 1), patch) * patch;
  }

  // For elements that are loaded one by one anyway. Along the inner loop each lane keeps its row or
  // column, so the divisions that find that in memory are done once.
  void gather(const Factor& factor, Val start, Val depth) {
    count(padded_extent(factor), width_, [&](Val outer) {
      const Val sources =
          min(at(factor.first, outer) + b_.lane_index(width_), b_.size(factor.extent - 1));
      count(depth, 1, [&](Val inner) {
        const Val values = tile_.fetch(factor, sources, at(start, inner), 1);
        b_.store(slab_of(factor), slab_position(factor, outer, inner), splat(values, width_));
      });
    });
  }

  void pack(const Factor& factor, Val start, Val depth) {
    const int slab = slab_of(factor);
    const Val extent = covered(factor);
    const Val padded = padded_extent(factor);
    const int stride = factor.along_inner ? inner_stride(factor) : outer_stride(factor);
    const auto copy = [&](Val outer, Val inner, int lanes) {
      const Val source = min(at(factor.first, outer), b_.size(factor.extent - 1));
      const Val values = tile_.fetch(factor, source, at(start, inner), lanes);
      const Val position = slab_position(factor, outer, inner);
      if (stride == 1) return b_.store(slab, position, values);
      for (int lane = 0; lane < lanes; ++lane) {
        b_.store(slab, position + lane * stride, extract(values, lane));
      }
    };
    if (factor.along_inner) {
      count(padded, 1, [&](Val outer) {
        walk_line(depth, depth, [&](Val inner, int lanes) { copy(outer, inner, lanes); });
      });
    } else {
      count(depth, 1, [&](Val inner) {
        walk_line(extent, padded, [&](Val outer, int lanes) { copy(outer, inner, lanes); });
      });
    }
  }

  // Each slab's sums start from 0 and then join the tile's, which also keeps rounding errors small.
  void multiply(Val row, Val column, Val depth, Val has_earlier_sums) {
    std::array<Val, size_t{kPatchRows} * kPatchVectors> patch;
    for (Val& sum : patch) sum = b_.variable(tile_.zeros(width_));
    count(depth, 1, [&](Val step) {
      const Val rows = slab_position(tile_.left, row, step);
      const Val columns = slab_position(tile_.right, column, step);
      std::array<Val, kPatchVectors> vectors;
      for (int v = 0; v < kPatchVectors; ++v) {
        vectors[v] = b_.load(right_slab_, columns + v * width_, width_, true);
      }
      for (int r = 0; r < kPatchRows; ++r) {
        const Val a = b_.load(left_slab_, rows + r * outer_stride(tile_.left));
        for (int v = 0; v < kPatchVectors; ++v) {
          const Val sum = patch[r * kPatchVectors + v];
          b_.assign(sum, tile_.multiply_add(a, vectors[v], b_.read(sum)));
        }
      }
    });

    const Val corner = row * line_ + column;
    const auto position = [&](int n) {
      return corner + (n / kPatchVectors * line_ + n % kPatchVectors * width_);
    };
    b_.when(has_earlier_sums, [&] {
      for (int n = 0; n < std::ssize(patch); ++n) {
        b_.assign(patch[n], b_.load(sums_, position(n), width_, true) + b_.read(patch[n]));
      }
    });
    for (int n = 0; n < std::ssize(patch); ++n) {
      b_.store(sums_, position(n), b_.read(patch[n]), true);
    }
  }

  int width_;  // The lanes of a register.
  int panel_;  // The columns of a patch.
  int line_;   // The columns of the tile, and the depth of a slab.
  int lanes_;  // Of the factors' elements, and of the maps after the product.
  Writer writer_;
  Builder& b_;
  Tile tile_;
  int sums_;
  int left_slab_;
  int right_slab_;
};

}  // namespace

ir::Launch lower_cpu_matmul(const Job& job, int lanes) {
  return CpuMatmulKernel(job, static_cast<int>(element_size(Tile::sum_dtype(job))), lanes).write();
}

}  // namespace lazyfuse::codegen
