#include "tests/support/matrix_units.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <string>

#include "ir/kernel/kernel.h"
#include "tests/support/checked_memory.h"

namespace lazyfuse::testing {
namespace {

using Line = std::array<double, 32>;  // Along the inner dim.

// The rows of a, or the columns of b.
std::array<Line, 16> lines_of(WarpRegister factor) {
  const size_t per_word = 4 / element_size(factor.dtype);
  const size_t words = factor.lanes.size() / ir::kWarpSize / per_word;
  const size_t bands = words / 2;  // Of 8 lines.
  std::array<Line, 16> lines{};
  for (size_t i = 0; i < factor.lanes.size(); ++i) {
    const size_t thread = i / per_word / words;
    const size_t word = i / per_word % words;
    const size_t inner = (word / bands * 4 + thread % 4) * per_word + i % per_word;
    lines[word % bands * 8 + thread / 4][inner] =
        static_cast<double>(to_real(factor.lanes[i], factor.dtype));
  }
  return lines;
}

float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }
float flushed_bits(Bits bits) { return flushed(std::bit_cast<float>(static_cast<uint32_t>(bits))); }

}  // namespace

void regroup(WarpRegister from, WarpRegister to) {
  std::string bytes;
  for (const Bits lane : from.lanes)
    bytes.append(reinterpret_cast<const char*>(&lane), element_size(from.dtype));
  const size_t size = element_size(to.dtype);
  for (size_t lane = 0; lane < to.lanes.size(); ++lane) {
    to.lanes[lane] = 0;
    std::memcpy(&to.lanes[lane], &bytes[lane * size], size);
  }
}

Bits dot(DType dtype, Bits a, Bits b, Bits sum) {
  for (const int shift : {16, 0}) {
    const Bits x = a >> shift & UINT16_MAX;
    const Bits y = b >> shift & UINT16_MAX;
    sum = dtype == int32
              ? static_cast<uint32_t>(sum + ir::to_integer(x, int16) * ir::to_integer(y, int16))
              : std::bit_cast<uint32_t>(flushed(
                    std::fma(flushed_bits(x << 16), flushed_bits(y << 16), flushed_bits(sum))));
  }
  return sum;
}

void load_matrices(bool transposed, absl::FunctionRef<Bits(int row, int element, int reader)> load,
                   WarpRegister result) {
  const auto per_cell = static_cast<int>(2 / element_size(result.dtype));
  for (int i = 0; i < std::ssize(result.lanes); ++i) {
    const int cell = i / per_cell % 8;
    const int thread = i / per_cell / 8;
    int row = thread / 4;
    int column = thread % 4 * 2 + cell % 2;
    if (transposed) std::swap(row, column);
    result.lanes[i] = load(cell / 2 * 8 + row, column * per_cell + i % per_cell, thread);
  }
}

void multiply_matrices(WarpRegister a, WarpRegister b, WarpRegister sums, WarpRegister result) {
  const std::array<Line, 16> rows = lines_of(a);
  const std::array<Line, 16> columns = lines_of(b);
  for (size_t i = 0; i < sums.lanes.size(); ++i) {
    const size_t thread = i / 4;
    const Line& row = rows[thread / 4 + i % 4 / 2 * 8];
    const Line& column = columns[thread % 4 * 2 + i % 2];
    auto sum = static_cast<double>(to_real(sums.lanes[i], sums.dtype));
    for (size_t k = 0; k < row.size(); ++k) sum += row[k] * column[k];
    result.lanes[i] = sums.dtype == float32 ? round_to(sum, float32)
                                            : ir::from_integer(static_cast<int64_t>(sum), int32);
  }
}

GroupFactor read_panels(const Panels& panels, int count, absl::FunctionRef<double(int64_t)> load) {
  constexpr int kWidth = ir::kPanelWidth;
  const int64_t in_lines = panels.start % (int64_t{8} * kWidth);
  if (panels.is_transposed ? in_lines != 0 : in_lines >= kWidth || in_lines % 16 != 0) {
    throw KernelFault("panels are misaligned");
  }
  GroupFactor factor(count);
  for (int64_t outer = 0; outer < count; ++outer) {
    for (int64_t k = 0; k < 16; ++k) {
      const int64_t at = panels.start + (panels.is_transposed ? outer / kWidth * panels.gap +
                                                                    k * kWidth + outer % kWidth
                                                              : outer * kWidth + k);
      factor[outer][k] = load(at ^ (at / kWidth % 8 * 8));
    }
  }
  return factor;
}

GroupFactor read_rows(WarpRegister rows) {
  GroupFactor factor;
  for (const Line& line : lines_of(rows))
    std::copy_n(line.begin(), 16, factor.emplace_back().begin());
  return factor;
}

void multiply_lines(std::span<const std::array<double, 16>> rows,
                    std::span<const std::array<double, 16>> columns, WarpRegister sums) {
  for (size_t i = 0; i < sums.lanes.size(); ++i) {
    const size_t thread = i / 4;
    const auto& row = rows[thread / 4 + i % 4 / 2 * 8];
    const auto& column = columns[thread % 4 * 2 + i % 2];
    const auto sum = static_cast<double>(to_real(sums.lanes[i], float32));
    sums.lanes[i] =
        round_to(std::inner_product(row.begin(), row.end(), column.begin(), sum), float32);
  }
}

}  // namespace lazyfuse::testing
