#include "tests/random/draw.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "frontend/record.h"
#include "ir/dtype.h"
#include "ir/record/expr.h"
#include "ir/shape.h"
#include "runtime/backend.h"

namespace lazyfuse::testing {

int64_t Draw::between(int64_t low, int64_t high) {
  return std::uniform_int_distribution<int64_t>(low, std::max(low, high))(engine_);
}

DType Draw::dtype() {
  if (chance(2)) return float32;
  return one_of({bool_, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float16, bfloat16,
                 float64});
}

// One long dim reaches the schedules for long rows, many rows and split reductions.
Shape Draw::shape() {
  if (setting_.large_elements > 0) return large_shape();
  Shape shape;
  for (int64_t rank = one_of({0, 1, 1, 2, 2, 2, 2, 3, 3, 4}); rank > 0; --rank) {
    shape.push_back(chance(40) ? 0 : between(1, 6));
  }
  if (shape.size() == 0) return shape;
  const int64_t most = chance(12) ? 40000 : one_of({60, 600, 6000});
  for (int round = 0; round < 2; ++round) {
    int64_t room = most;  // Also of an empty tensor, whose sums are not empty.
    for (const int64_t extent : shape) room /= std::max<int64_t>(extent, 1);
    const int64_t factor = chance(2) ? between(1, room) : int64_t{1} << between(0, 6);
    if (factor <= room) shape[between(-std::ssize(shape), -1)] *= factor;
  }
  return shape;
}

Shape Draw::shape_with_short_axes() {
  Shape shape;
  for (int64_t rank = one_of({2, 2, 3, 3, 4}); rank > 0; --rank)
    shape.push_back(one_of({2, 2, 3, 3, 4, 6, 9}));
  const int longest = chance(3) ? static_cast<int>(between(0, std::ssize(shape) - 1)) : 0;
  shape[longest] = 1;
  // The simulator unrolls all of these, and the device only the larger ones.
  const int64_t larger = default_device().is_cuda() ? 34000 : 4100;
  const int64_t least = ir::ceil_div(chance(2) ? larger : 300, ir::numel(shape));
  shape[longest] = ir::round_up(between(least, least * 3 / 2), one_of({1, 2, 8}));
  return shape;
}

// Extents are spread evenly over their logarithms, and most are round, as in real models.
Shape Draw::large_shape() {
  std::vector<int64_t> shape;
  int64_t room = setting_.large_elements;
  for (int64_t rank = one_of({1, 2, 2, 2, 3, 4}); rank > 0; --rank) {
    const int64_t bits = std::bit_width<uint64_t>(room) - 1;
    int64_t extent = int64_t{1} << (rank == 1 ? bits : between(0, std::min<int64_t>(bits, 14)));
    if (chance(3)) extent = between(extent / 2 + 1, extent);
    shape.push_back(extent);
    room /= extent;
  }
  if (!chance(4)) std::ranges::reverse(shape);  // The longest is most often the batch.
  return shape;
}

Shape Draw::shape_of_grid() {
  switch (between(0, 5)) {
    case 0: return {between(7000, 9000)};
    case 1: return {between(17, 24), between(17, 24), between(20, 34)};
    case 2: return {between(2, 3), between(50, 60), 1, between(70, 100)};
    case 3: return {between(17, 20), between(530, 600)};
    case 4: return {between(100, 140), between(24, 40), 3};
    default: return {between(90, 130), between(90, 130)};
  }
}

int64_t Draw::width() {
  if (setting_.large_elements > 0 && !chance(4)) return one_of({64, 250, 768, 4096});
  return one_of({1, 3, 8, 33});
}

int Draw::dim(const Tensor& x) { return static_cast<int>(between(0, x.ndim() - 1)); }

std::vector<int> Draw::dims(const Tensor& x) {
  if (chance(2)) return {dim(x)};
  std::vector<int> some;
  for (int dim = 0; dim < x.ndim(); ++dim) {
    if (!chance(3)) some.push_back(dim);
  }
  return some;
}

std::vector<Index> Draw::slices(const Tensor& x) {
  std::vector<Index> all;
  for (const int64_t extent : x.shape()) {
    const int64_t start = between(0, extent / 2);
    const int64_t stop = between(extent / 2 + 1, extent);
    switch (between(0, 7)) {
      case 0: all.push_back(extent == 0 ? Index(Slice{}) : Index(start)); break;
      case 1: all.emplace_back(Slice{start, stop, between(2, 3)}); break;
      case 2: all.emplace_back(Slice{stop, start, -between(1, 2)}); break;
      case 3:
      case 4: all.emplace_back(Slice{start, stop}); break;
      default: all.emplace_back(Slice{});
    }
  }
  return all;
}

double Draw::real() {
  Draw own(engine_());
  if (setting_.data == Data::hostile && own.chance(3)) {
    return own.one_of<double>({NAN, INFINITY, -INFINITY, -0.0, 1e-40, 3e38});
  }
  return setting_.data == Data::small_integers ? own.between(-4, 7) : own.between(-30, 30) / 7.0;
}

Tensor Draw::next_input(const Shape& shape, DType dtype, const std::function<Tensor(Draw&)>& fill) {
  Draw own(engine_(), {setting_.data});
  const auto make = [&] {
    if (setting_.data != Data::absent) return fill(own);
    ir::NodeRef node = ir::expr::make_node(ir::Op::input, dtype, shape, default_device());
    node->storage = runtime::backend(node->device).allocator.allocate(0);
    return frontend::wrap(std::move(node));
  };
  Inputs* inputs = setting_.inputs;
  if (inputs == nullptr) return make();
  if (inputs->next == inputs->tensors.size()) inputs->tensors.push_back(make());
  return inputs->tensors[inputs->next++];
}

Tensor Draw::input(const Shape& shape, DType dtype) {
  return next_input(shape, dtype, [&](Draw& own) { return own.numbers(shape, dtype); });
}

Tensor Draw::numbers(const Shape& shape, DType dtype) {
  const auto hostile = [&]() -> ir::Bits {
    const ir::Bits sign = ir::Bits{1} << (ir::bit_width(dtype) - 1);
    const ir::Bits highest = ir::highest(dtype);
    const ir::Bits magnitude = one_of<ir::Bits>({0, 1, highest - 1, highest, sign - 1, engine_()});
    return (magnitude & (sign - 1)) | (chance(2) ? sign : 0);
  };
  const int rarity = one_of({2, 20, 500});
  std::vector<ir::Bits> bits(ir::numel(shape));
  for (ir::Bits& each : bits) {
    if (setting_.data == Data::hostile && dtype != bool_ && chance(rarity)) {
      each = hostile();
    } else if (setting_.data != Data::small_integers && ir::is_float(dtype)) {
      each = ir::from_double(std::normal_distribution(0.0, 3.0)(engine_), dtype);
    } else {
      each =
          ir::from_integer(between(-2, dtype == bool_ ? 0 : 4) / (dtype == bool_ ? 2 : 1), dtype);
    }
  }
  // Narrowed on the host, so that no kernel under test makes its own inputs.
  std::string bytes;
  for (const ir::Bits& each : bits) {
    bytes.append(reinterpret_cast<const char*>(&each), element_size(dtype));
  }
  return detail::from_memory(bytes.data(), bits.size(), dtype, shape, {.dtype = dtype});
}

Tensor Draw::positions(const Shape& shape, int64_t extent) {
  if (extent == 0) throw ArgumentError("an empty dim has no positions");
  const int64_t reach = chance(3) ? std::min<int64_t>(extent, 3) : extent;  // Many may collide.
  return next_input(shape, int32, [&](Draw& own) {
    std::vector<int32_t> values(ir::numel(shape));
    for (int32_t& each : values) each = static_cast<int32_t>(own.between(0, reach - 1));
    return from_data(values, shape);
  });
}

Tensor Draw::recent() {
  return chance(3) ? pool_[between(0, std::ssize(pool_) - 1)] : pool_.back();
}

Tensor Draw::beside(const Tensor& x) {
  const auto fits = [&](const Tensor& other) {
    if (other.ndim() > x.ndim()) return false;
    for (int dim = -other.ndim(); dim < 0; ++dim) {
      if (other.shape()[dim] != 1 && other.shape()[dim] != x.shape()[dim]) return false;
    }
    return true;
  };
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Tensor& other = pool_[between(0, std::ssize(pool_) - 1)];
    if (fits(other)) return other;
  }
  Shape shape;
  for (const int64_t extent : x.shape()) shape.push_back(chance(3) ? 1 : extent);
  return input(shape, chance(4) ? dtype() : x.dtype());
}

}  // namespace lazyfuse::testing
