#include "codegen/shapes/matmul/cpu_product.h"

#include <algorithm>

namespace lazyfuse::codegen {
namespace {

// A patch's sums take 12 of AVX2's 16 registers, or 24 of AVX-512's 32.
constexpr int kPatchRows = 6;
int patch_vectors(const ir::Target& target) { return target.vector_bytes < 64 ? 2 : 4; }

Val dot(Val a, Val b, Val sums) {
  return sums.builder->emit({ir::Code::dot, sums.type, {splat(a, b.lanes()).reg, b.reg, sums.reg}});
}

// Whether every product of two such bfloat16s, and so every sum of those, is a multiple of the
// least normal float32.
Val rules_out_denormals(Val exponent, Val other) {
  constexpr int kLeastSum = 2 * (127 + 7) - 126;
  return !((min(exponent, other) < 1) | (exponent + other < kLeastSum));
}

}  // namespace

CpuProduct::CpuProduct(const Job& job, const Factor& left, const Factor& right, int depth,
                       int left_lanes, int right_lanes)
    : left(job, left, depth, kPatchRows, left_lanes),
      right(job, right, depth, words_in_register(job.target, right.dtype), right_lanes),
      target_(job.target),
      b_(left.writer->builder),
      dtype_(ir::sums_of(left.dtype)),
      width_(words_in_register(target_, left.dtype)),
      pitch_(static_cast<int>(ir::round_up(right.side, width_))),
      sums_(b_.shared_array(dtype_, ir::round_up(left.side, kPatchRows) * pitch_)) {}

void CpuProduct::clear() {
  const auto size = static_cast<int>(ir::round_up(left.factor.side, kPatchRows)) * pitch_;
  const Val zeros = splat(b_.constant(dtype_, 0), width_);
  count_up(b_.number(size), width_, [&](Val position) { b_.store(sums_, position, zeros, true); });
}

void CpuProduct::multiply(Val depth, Val has_earlier_sums) {
  const int vectors = patch_vectors(target_);
  const auto plainly = [&](Val a, Val b, Val sums) { return multiply_add(target_, a, b, sums); };
  if (!left.is_paired()) return sweep(vectors, depth, has_earlier_sums, plainly);
  if (dtype_ == int32) return sweep(vectors, depth, has_earlier_sums, dot);

  // The instruction for bfloat16 flushes denormals. The same sums in the same order keep them.
  const Val is_safe = rules_out_denormals(left.least_exponent(), right.least_exponent());
  b_.when(is_safe, [&] { sweep(vectors, depth, has_earlier_sums, dot); });
  b_.when(!is_safe, [&] {
    const auto upper = [](Val pairs) { return bitcast(pairs >> 16 << 16, float32); };
    const auto lower = [](Val pairs) { return bitcast(pairs << 16, float32); };
    sweep(1, depth, has_earlier_sums, [&](Val a, Val b, Val sums) {
      a = splat(a, width_);
      return plainly(lower(a), lower(b), plainly(upper(a), upper(b), sums));
    });
  });
}

// Columns that fill no whole patch go a vector at a time.
void CpuProduct::sweep(int vectors, Val depth, Val has_earlier_sums, MultiplyAdd multiply_add) {
  const Val rows = left.covered();
  const Val columns = cast(right.covered(), int64);
  const auto walk = [&](Val begin, Val end, int across) {
    b_.loop(begin, end, across * width_, [&](Val column) {
      count_up(rows, kPatchRows, [&](Val row) {
        add_patch(row, column, across, depth, has_earlier_sums, multiply_add);
      });
    });
  };
  const Val in_patches = (columns + (width_ - 1)) & -(vectors * width_);
  walk(b_.constant(int64, 0), in_patches, vectors);
  if (vectors > 1) walk(in_patches, columns, 1);
}

void CpuProduct::add_patch(Val row, Val column, int vectors, Val depth, Val has_earlier_sums,
                           MultiplyAdd multiply_add) {
  std::vector<Val> sums(static_cast<size_t>(kPatchRows) * vectors);
  for (Val& sum : sums) sum = b_.variable(splat(b_.constant(dtype_, 0), width_));
  count_up(left.words_in(depth), 1, [&](Val word) {
    std::vector<Val> columns(vectors);
    for (int v = 0; v < vectors; ++v) columns[v] = right.load(column, v * width_, word, width_);
    auto sum = sums.begin();
    for (int r = 0; r < kPatchRows; ++r) {
      const Val a = left.load(row, r, word, 1);
      for (const Val b : columns) {
        b_.assign(*sum, multiply_add(a, b, b_.read(*sum)));
        ++sum;
      }
    }
  });

  const Val corner = row * pitch_ + column;
  const auto position = [&](int n) {
    return corner + (n / vectors * pitch_ + n % vectors * width_);
  };
  b_.when(has_earlier_sums, [&] {
    for (int n = 0; n < std::ssize(sums); ++n) {
      b_.assign(sums[n], b_.load(sums_, position(n), width_, true) + b_.read(sums[n]));
    }
  });
  for (int n = 0; n < std::ssize(sums); ++n) b_.store(sums_, position(n), b_.read(sums[n]), true);
}

Val CpuProduct::sums(Val row, Val column, int lanes) const {
  return b_.load(sums_, cast(row, int64) * pitch_ + cast(column, int64), lanes);
}

void CpuProduct::deliver(Tile& tile, int lanes) const {
  const Val columns = right.covered();
  const Val in_vectors = lanes > 1 ? columns & -lanes : b_.number(0);
  b_.loop(b_.number(0), left.covered(), 1, [&](Val row) {
    const auto walk = [&](Val begin, Val end, int step) {
      b_.loop(begin, end, step, [&](Val column) {
        tile.deliver(left.factor.first + row, right.factor.first + column, sums(row, column, step));
      });
    };
    if (lanes > 1) walk(b_.number(0), in_vectors, lanes);
    walk(in_vectors, columns, 1);
  });
}

}  // namespace lazyfuse::codegen
