// A CPU block's copy of a part of a factor: its side of the tile by a stretch of the inner dim.
//
// Factors of 16 bits or fewer are kept as pairs along the inner dim, for Code::dot. A word is such
// a pair, or else one element.
#pragma once

#include "codegen/shapes/matmul/tile.h"

namespace lazyfuse::codegen {

inline int words_in_register(const ir::Target& target, DType factors) {
  return target.vector_bytes / static_cast<int>(element_size(ir::sums_of(factors)));
}

// Positions on the stack are 64 bits wide, which lets LLVM turn them into running pointers.
void count_up(Val end, int step, absl::FunctionRef<void(Val)> body);

class CpuSlab {
 public:
  // It is read `patch` rows or columns at a time, and filled with vectors of at most `lanes` words.
  CpuSlab(const Job& job, const Factor& given, int depth, int patch, int lanes);

  void pack(Val start, Val depth);

  Val covered() const;  // How much of the factor's outer dim lies in the tile.
  Val words_in(Val depth) const { return is_paired() ? (depth + 1) >> 1 : depth; }
  bool is_paired() const { return element_size(dtype_) == 2; }

  // Words of neighbouring rows or columns, from `shift` beyond `outer` on.
  Val load(Val outer, int shift, Val word, int lanes) const;

  // Of bfloat16: no element that was last packed has a smaller biased exponent, unless it is 0.
  Val least_exponent() const;

  Factor factor;

 private:
  // Lines of neighbours on the stack. A vector may spill over either end of a line, into a margin.
  struct Lines {
    int array = 0;
    int margin = 0;
    int pitch = 0;

    Val start_of(Val line) const { return line * pitch + margin; }
  };

  void choose_direction();
  int choose_lanes(int most_words) const;
  Lines make_lines(int count, int length);
  // The patch reads the left slab word by word, so that one can keep its factor's order.
  bool lies_along_inner() const { return factor.is_left && factor.along_inner; }
  int per_word() const { return is_paired() ? 2 : 1; }
  Val padded() const;
  Val zeros() const;
  Val no_magnitudes() const;
  void walk(Val begin, Val count, absl::FunctionRef<void(const ir::Index&, Val)> visit);
  Val elements_at(const ir::Index& outer, const ir::Index& step) const;
  void keep(const Lines& lines, Val position, Val values);
  void copy_along_outer(Val start, Val depth);
  void copy_along_inner(const Lines& lines, Val line, Val outer, Val start, Val depth);
  void copy_transposed(Val start, Val depth);

  const Job& job_;
  Builder& b_;
  DType dtype_;
  int width_;  // The words in a register.
  int patch_;
  int64_t run_ = 0;  // See run_length().
  int lanes_ = 1;    // Of what is fetched.
  Lines slab_;
  Lines staged_;  // Lines along the inner dim, on their way to being transposed.
  Val least_;     // A variable: magnitudes less 1, so that 0 wraps around and does not count.
};

}  // namespace lazyfuse::codegen
