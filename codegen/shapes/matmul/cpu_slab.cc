#include "codegen/shapes/matmul/cpu_slab.h"

#include <algorithm>
#include <bit>

namespace lazyfuse::codegen {

using ir::Index;

namespace {

constexpr int kMostLanes = 64;
constexpr int kMagnitudeBits = 0x7fff;
constexpr int kFractionBits = 7;

Val moved(Val first, Val offset) { return first + cast(offset, first.type.dtype); }

// Of as many vectors as each has lanes.
std::vector<Val> transposed(std::vector<Val> vectors) {
  const int count = static_cast<int>(vectors.size());
  for (int round = 1; round < count; round *= 2) {
    std::vector<Val> mixed;
    for (int n = 0; n < count / 2; ++n) {
      const Val both = interleave(vectors[n], vectors[n + count / 2]);
      mixed.push_back(extract(both, 0, count));
      mixed.push_back(extract(both, count, count));
    }
    vectors = std::move(mixed);
  }
  return vectors;
}

}  // namespace

void count_up(Val end, int step, absl::FunctionRef<void(Val)> body) {
  end.builder->loop(end.builder->constant(int64, 0), cast(end, int64), step, body);
}

CpuSlab::CpuSlab(const Job& job, const Factor& given, int depth, int patch, int lanes)
    : factor(given),
      job_(job),
      b_(given.writer->builder),
      dtype_(element_size(given.dtype) == 1 ? int16 : given.dtype),
      width_(words_in_register(job.target, given.dtype)),
      patch_(patch) {
  choose_direction();
  lanes_ = choose_lanes(lanes);

  const auto side = static_cast<int>(ir::round_up(factor.side, patch));
  const auto words = static_cast<int>(ir::round_up(ir::ceil_div(depth, per_word()), width_));
  slab_ = lies_along_inner() ? make_lines(side, words) : make_lines(words, side);
  if (factor.along_inner && !factor.is_left) staged_ = make_lines(width_, words);
  if (dtype_ == bfloat16) least_ = b_.variable(no_magnitudes());
}

// A window's own rows are too short for vectors, but the same tap of the next pixel is near too.
void CpuSlab::choose_direction() {
  // A nest has only one tile of its terms at hand, and a run could reach out of that.
  const ir::Value& leader = job_.graph()[job_.group.leader];
  if (leader.op == ir::Op::nest && factor.id == leader.operands[0]) {
    factor.along_inner = true;
    run_ = factor.inner;
    return;
  }
  const auto dim_of = [&](bool along_inner) { return along_inner == factor.is_left ? 2 : 1; };
  run_ = run_length(job_, factor.id, dim_of(factor.along_inner));
  if (run_ >= width_) return;
  const int other = dim_of(!factor.along_inner);
  const int64_t other_run = run_length(job_, factor.id, other);
  const bool is_cut = other_run < job_.graph()[factor.id].shape[other] ||
                      run_ < job_.graph()[factor.id].shape[3 - other];
  const int64_t distance =
      ir::distance_along(job_.graph(), factor.id, other, [&](ir::Id id) { return job_.reads(id); });
  if (is_cut && other_run > run_ && distance <= ir::kMostInterleaved) {
    factor.along_inner = !factor.along_inner;
    run_ = other_run;
  }
}

// Short dims all share one kernel, but an image's short rows get one that suits them.
int CpuSlab::choose_lanes(int most_words) const {
  const bool is_whole_dim = run_ == (factor.along_inner ? factor.inner : factor.extent);
  if (most_words == 1 || (is_whole_dim && run_ < width_)) return 1;
  const int most = std::min(factor.along_inner ? most_words * per_word() : most_words, kMostLanes);
  return static_cast<int>(std::bit_floor<uint64_t>(std::min<int64_t>(run_, most)));
}

CpuSlab::Lines CpuSlab::make_lines(int count, int length) {
  const int vector = width_ * per_word();
  const int margin = std::max(vector, factor.along_inner ? lanes_ : lanes_ * per_word());
  const auto pitch = static_cast<int>(ir::round_up(length, width_)) * per_word() + margin;
  return {b_.shared_array(dtype_, int64_t{count} * pitch + margin), margin, pitch};
}

Val CpuSlab::covered() const { return min(b_.size(factor.extent) - factor.first, factor.side); }

// As far as a patch reaches.
Val CpuSlab::padded() const { return b_.divide(covered() + (patch_ - 1), patch_) * patch_; }

Val CpuSlab::zeros() const { return splat(b_.constant(dtype_, 0), width_ * per_word()); }

Val CpuSlab::no_magnitudes() const {
  return splat(b_.constant(uint16, UINT16_MAX), factor.along_inner ? lanes_ : 2 * lanes_);
}

// Covers `count` elements from `begin` with vectors, and tells how far from `begin` each starts.
// None crosses the end of a run: the last one moves back, over elements that are covered already.
void CpuSlab::walk(Val begin, Val count, absl::FunctionRef<void(const Index&, Val)> visit) {
  Indexer& indexer = factor.writer->indexer;
  const int64_t runs = (factor.along_inner ? factor.inner : factor.extent) / run_;
  const Val length = b_.size(run_);
  const Val last_start = b_.size(run_ - lanes_);
  // Only a whole dim starts its vectors at multiples, and then only if its spans do.
  const int multiple =
      runs == 1 && run_ % lanes_ == 0 ? std::min<int>(lanes_, ir::Product::kSpanUnit) : 1;
  const auto walk_run = [&](const Index& earlier, Val from) {
    b_.loop(max(from, 0), min(from + count, length), lanes_, [&](Val wanted) {
      const Val start = min(wanted, last_start);
      const Index in_run = run_ == 1 ? 0 : indexer.variable(start, {0, run_ - lanes_}, multiple);
      visit(earlier + in_run + indexer.lane(lanes_), cast(start - from, int64));
    });
  };
  if (runs == 1) return walk_run(0, begin);
  const Val first_run = b_.divide(begin, run_);
  b_.loop(first_run, b_.divide(begin + count - 1, run_) + 1, 1, [&](Val run) {
    walk_run(indexer.variable(run, {0, runs - 1}) * run_, begin - run * length);
  });
}

Val CpuSlab::elements_at(const Index& outer, const Index& step) const {
  return splat(cast(factor.at(outer, step), dtype_), lanes_);
}

void CpuSlab::keep(const Lines& lines, Val position, Val values) {
  b_.store(lines.array, position, values);
  if (dtype_ != bfloat16) return;
  const Val magnitudes = bitcast(values, uint16) & kMagnitudeBits;
  b_.assign(least_, min(b_.read(least_), magnitudes - 1));
}

Val CpuSlab::least_exponent() const {
  return cast(combine_lanes(ir::Op::min, b_.read(least_)) >> kFractionBits, int32);
}

void CpuSlab::pack(Val start, Val depth) {
  if (dtype_ == bfloat16) b_.assign(least_, no_magnitudes());
  if (!factor.along_inner) return copy_along_outer(start, depth);
  if (!factor.is_left) return copy_transposed(start, depth);
  count_up(padded(), 1, [&](Val outer) { copy_along_inner(slab_, outer, outer, start, depth); });
}

void CpuSlab::copy_along_outer(Val start, Val depth) {
  Writer& writer = *factor.writer;
  const Val count = covered();
  const Val end = cast(padded(), int64);
  count_up(words_in(depth), 1, [&](Val word) {
    const Val line = slab_.start_of(word);
    b_.loop(cast(count, int64), end, width_,
            [&](Val outer) { b_.store(slab_.array, line + outer * per_word(), zeros()); });
    const Val step = moved(start, word * per_word());
    const Index first = neighbours(writer, step, factor.inner);
    const Index second = neighbours(writer, min(step + 1, start + depth - 1), factor.inner);
    walk(factor.first, count, [&](const Index& outer, Val offset) {
      Val values = elements_at(outer, first);
      if (is_paired()) {
        const Val partners = select(step + 1 < start + depth, elements_at(outer, second), 0);
        values = interleave(values, partners);
      }
      keep(slab_, line + offset * per_word(), values);
    });
  });
}

// The last row or column is repeated as far as a patch reaches past it.
void CpuSlab::copy_along_inner(const Lines& lines, Val line, Val outer, Val start, Val depth) {
  const Val source = min(moved(factor.first, outer), factor.first + covered() - 1);
  const Index across = neighbours(*factor.writer, source, factor.extent);
  const Val first = lines.start_of(line);
  walk(start, depth, [&](const Index& step, Val offset) {
    keep(lines, first + offset, elements_at(across, step));
  });
  b_.store(lines.array, first + cast(depth, int64), zeros());
}

void CpuSlab::copy_transposed(Val start, Val depth) {
  const DType word_dtype = is_paired() ? uint32 : dtype_;
  count_up(padded(), width_, [&](Val outer) {
    count_up(b_.number(width_), 1,
             [&](Val line) { copy_along_inner(staged_, line, outer + line, start, depth); });
    count_up(words_in(depth), width_, [&](Val word) {
      std::vector<Val> vectors(width_);
      for (int line = 0; line < width_; ++line) {
        const Val position = word * per_word() + (line * staged_.pitch + staged_.margin);
        vectors[line] =
            regroup(b_.load(staged_.array, position, width_ * per_word(), true), word_dtype);
      }
      vectors = transposed(std::move(vectors));
      const Val corner = slab_.start_of(word) + outer * per_word();
      for (int line = 0; line < width_; ++line) {
        b_.store(slab_.array, corner + line * slab_.pitch, regroup(vectors[line], dtype_), true);
      }
    });
  });
}

Val CpuSlab::load(Val outer, int shift, Val word, int lanes) const {
  const int outer_stride = lies_along_inner() ? slab_.pitch : per_word();
  const Val corner = outer * outer_stride + word * (lies_along_inner() ? per_word() : slab_.pitch);
  const Val loaded = b_.load(slab_.array, corner + (shift * outer_stride + slab_.margin),
                             lanes * per_word(), true);
  return is_paired() ? regroup(loaded, uint32) : loaded;
}

}  // namespace lazyfuse::codegen
