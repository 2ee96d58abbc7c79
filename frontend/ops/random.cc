#include "lazyfuse/random.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <mutex>
#include <numbers>
#include <vector>

#include "frontend/call.h"
#include "frontend/eval/evaluate.h"
#include "frontend/eval/host_data.h"
#include "frontend/ops/random.h"
#include "frontend/recording.h"
#include "ir/record/indexing.h"
#include "lazyfuse/order.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// The bits of a float's significand.
int digits_of(DType dtype) {
  return dtype == float64 ? 53 : dtype == float32 ? 24 : dtype == float16 ? 11 : 8;
}

// The random words of one op. It takes them from the generator in one piece, so that the ops of
// other threads fall before or after it.
class Draws {
 public:
  // `words` is how many 32-bit words each element will use.
  Draws(Call& call, Generator* generator, const Shape& shape, int words)
      : shape_(call.checked(shape)),
        counters_(ir::ceil_div(ir::numel(shape), 4)),
        next_(take_counters(generator != nullptr ? *generator : default_generator(),
                            words * counters_, call.device())) {}

  static int words_for(DType dtype) { return dtype == float64 ? 2 : 1; }

  // The same counters under another key, for words that do not advance the generator.
  Draws with_other_key() const {
    Draws other = *this;
    other.next_.key = next_.key ^ scalar(0x9e3779b97f4a7c15, uint64, next_.key->device);
    return other;
  }

  Expr bits32() {
    const Expr offset = next_.offset();
    next_.skipped += counters_;
    return record(Op::random_bits, uint32, shape_, {&next_.key, &offset});
  }

  Expr bits64() {
    const Expr high = cast(bits32(), uint64);
    return (high << 32) | cast(bits32(), uint64);
  }

  // In [0, 1), with as many random bits as the dtype holds exactly.
  Expr uniform(DType dtype) {
    const Expr bits = dtype == float64 ? bits64() : bits32();
    const int digits = digits_of(dtype);
    const Expr whole = cast(bits >> (ir::bit_width(bits->dtype) - digits), widened(dtype));
    return cast(whole * std::ldexp(1.0, -digits), dtype);
  }

 private:
  Shape shape_;
  uint64_t counters_;  // That one word for each element takes.
  Counters next_;
};

DType float_dtype(Call& call, const RandomOptions& options) {
  call.choose_device(options.device);
  const DType dtype = call.checked(options.dtype.value_or(float32));
  call.require(ir::is_float(dtype), "needs a float dtype, not ", dtype);
  return dtype;
}

// Uniform below a uint64 `range`, in which 0 stands for 2^64. Scaling a fraction of n bits makes
// some values likelier than others by range / 2^n, so a range that may be wide takes 128 bits.
Expr uniform_below(Draws draws, const Expr& range, bool may_be_wide) {
  Draws spare = draws.with_other_key();
  const Expr bits = draws.bits64();
  Expr scaled = apply(Op::mul_high, bits, range);
  if (may_be_wide) {
    const Expr fraction = bits * range;
    const Expr carries = fraction + apply(Op::mul_high, spare.bits64(), range) < fraction;
    scaled = scaled + cast(carries, uint64);
  }
  return where(range == 0, bits, scaled);
}

// The least number from `low` on that a float dtype holds.
double first_float(int64_t low, DType dtype) {
  const ir::Bits nearest = ir::from_integer(low, dtype);
  const bool is_below = ir::to_integer(nearest, dtype) < low;
  return ir::to_double(is_below ? nearest + (low < 0 ? -1 : 1) : nearest, dtype);
}

// Of int64. Rounding to nearest could reach the end of a range, and would favour even floats.
Expr round_down(const Expr& whole, DType dtype) {
  const Expr nearest = cast(whole, dtype);
  const Expr bits = bitcast(nearest, ir::unsigned_like(dtype));
  const Expr previous = bitcast(where(whole < 0, bits + 1, bits - 1), dtype);
  return where((cast(nearest, int64) > whole) | (nearest >= 0x1p63), previous, nearest);
}

// Of weights up to 1. They are summed as integers, so that one of 0 is never drawn.
Expr with_replacement(const Draws& draws, const Expr& weights, int64_t count, Here where) {
  const int64_t length = weights->shape[1];
  const int spare_bits = 62 - std::bit_width(static_cast<uint64_t>(length));
  const Expr ends =
      scan(Op::add, cast(weights * scalar(std::ldexp(1.0, spare_bits), weights), uint64), 1);
  Window last(ends->shape);
  last.narrow(1, length - 1, 1);
  const Expr totals = broadcast(slice(ends, last), {weights->shape[0], count});
  const Tensor table = wrap(ends.node);
  const Tensor points = wrap(uniform_below(draws, totals, false).node);
  return {node_of(searchsorted({table, where}, points, {.right = true}))};
}

// Each element waits for an exponential time, at the rate of its weight, and the first ones win.
Expr without_replacement(Draws draws, const Expr& weights, int64_t count) {
  const Expr chance = min((cast(draws.bits32(), float32) + 0.5) * 0x1p-32, 1 - 0x1p-24);
  const Expr time = -apply(Op::log1p, -chance) / cast(weights, float32);
  const Expr finite = where(weights > 0, min(time, std::numeric_limits<float>::max()), INFINITY);
  return argsort(bitcast(finite, uint32), count);
}

}  // namespace

Tensor Generator::state() const {
  require_local(birth_, "save the state of a Generator");
  std::unique_lock lock(generators_mutex());
  const std::array<uint64_t, 2> words{seed_, offset_};
  lock.unlock();
  return wrap(upload(words.data(), uint64, {2}, Device::cpu()));
}

void Generator::load_state(const Tensor& state) {
  Call call("Generator::load_state");
  const Expr x = call.take(state);
  call.require(x->dtype == uint64 && x->shape == Shape{2}, "needs uint64[2], not ", x);
  const std::vector<uint64_t> words = state.to_vector<uint64_t>();
  const std::lock_guard lock(generators_mutex());
  seed_ = words[0];
  offset_ = words[1];
}

void manual_seed(uint64_t seed) {
  refuse_in_function("call manual_seed", {});
  const std::lock_guard lock(generators_mutex());
  default_generator() = Generator(seed);
}

Tensor rand(Shape shape, RandomOptions options) {
  Call call("rand");
  const DType dtype = float_dtype(call, options);
  return Call::finish(
      Draws(call, options.generator, shape, Draws::words_for(dtype)).uniform(dtype));
}

Tensor randn(Shape shape, RandomOptions options) {
  Call call("randn");
  const DType dtype = float_dtype(call, options);
  Draws draws(call, options.generator, shape, 2 * Draws::words_for(dtype));
  // Box and Muller's transform.
  const Expr radius = sqrt(-2 * log(1 - draws.uniform(widened(dtype))));
  const Expr angle = draws.uniform(widened(dtype)) * (2 * std::numbers::pi);
  return Call::finish(cast(radius * apply(Op::cos, angle), dtype));
}

Tensor randint(Scalar low, Scalar high, Shape shape, RandomOptions options) {
  Call call("randint");
  call.choose_device(options.device);
  const DType dtype = call.checked(options.dtype.value_or(int64));
  const DType exact = ir::is_float(dtype) ? int64 : dtype;
  call.require(!is_float(low) && !is_float(high) && to_integer(low) < to_integer(high),
               "needs integers with low < high, not ", low, " and ", high);
  call.require(fits(to_integer(low), exact) && fits(to_integer(high) - 1, exact), "[", low, ", ",
               high, ") does not fit ", exact);
  const double first =
      ir::is_float(dtype) ? first_float(static_cast<int64_t>(to_integer(low)), dtype) : 0;
  if (ir::is_float(dtype)) {
    const bool is_finite =
        dtype != float16 || (to_integer(low) >= -65504 && to_integer(high) <= 65536);
    call.require(is_finite && static_cast<WideInt>(first) < to_integer(high), "[", low, ", ", high,
                 ") does not fit ", dtype);
  }
  const auto number = [&](WideInt value) {
    return scalar(static_cast<ir::Bits>(value), uint64, call.device());
  };
  const Expr above_low =
      uniform_below(Draws(call, options.generator, shape, 2),
                    number(to_integer(high) - to_integer(low)), element_size(exact) == 8);
  const Expr whole = cast(above_low + number(to_integer(low)), exact);
  if (!ir::is_float(dtype)) return Call::finish(whole);
  const Expr rounded = round_down(whole, dtype);
  return Call::finish(max(rounded, scalar(first, rounded)));
}

Tensor randperm(int64_t n, RandomOptions options) {
  Call call("randperm");
  call.choose_device(options.device);
  const DType dtype = call.checked(options.dtype.value_or(int64));
  call.require(n >= 0, "n must not be negative, but is ", n);
  const bool holds_all = ir::is_float(dtype) ? n - 1 <= int64_t{1} << digits_of(dtype)
                                             : fits(std::max<int64_t>(n - 1, 0), dtype);
  call.require(holds_all, dtype, " cannot hold every integer below ", n);
  // A tie leaves its pair in order, but of 64-bit keys only one pair in 2^64 ties.
  const Expr keys = Draws(call, options.generator, {n}, 2).bits64();
  return Call::finish(cast(argsort(keys, n), dtype));
}

Tensor bernoulli(In probability, RandomOptions options) {
  Call call("bernoulli", probability);
  const Expr given = detach(call.take(probability));
  const DType dtype = call.checked(options.dtype.value_or(given->dtype));
  call.choose_device(options.device);
  const Expr p = to_compute(copy_to(given, call.device()));
  Draws draws(call, options.generator, p->shape, Draws::words_for(p->dtype));
  return Call::finish(cast(draws.uniform(p->dtype) < p, dtype));
}

Tensor multinomial(In weights, int64_t count, MultinomialOptions options) {
  Call call("multinomial", weights);
  const Expr given = detach(call.take(weights));
  call.require(given.ndim() > 0 && given->shape[-1] > 0, "has nothing to draw from in shape ",
               given->shape);
  const int64_t length = given->shape[-1];
  call.require(count >= 0 && (options.replacement || count <= length), "cannot draw ", count,
               " of ", length, options.replacement ? "" : " without replacement");
  Shape shape = given->shape;
  shape[-1] = count;
  call.checked(shape);

  const Expr rows = reshape(to_compute(given), {given->numel() / length, length});
  const Expr peak = reduce(Op::max, rows, only(1));
  const Expr shares = rows / broadcast(peak, rows->shape);
  const Expr drawn =
      options.replacement
          ? with_replacement(Draws(call, options.generator, {rows->shape[0], count}, 2), shares,
                             count, Access::where(weights))
          : without_replacement(Draws(call, options.generator, rows->shape, 1), shares, count);

  const Expr possible = sum(cast(shares > 0, int64), only(1));
  const Expr needed = scalar(static_cast<double>(options.replacement ? 1 : count), possible);
  const Expr is_fit = (reduce(Op::min, rows, only(1)) >= 0) & (possible >= needed);
  const Expr checked = check_index(where(broadcast(is_fit, drawn->shape), drawn, -1),
                                   {.extent = length, .of_draws = true});
  return Call::finish(reshape(cast(checked, int64), shape));
}

Dropout::Dropout(Call& call, const Shape& shape, double p, Generator* generator)
    : scale_(p < 1 ? 1 / (1 - p) : 0) {
  // `rand() >= p`, without the conversion to a float.
  const Expr bits = Draws(call, generator, shape, 1).bits32() >> 8;
  keep_ = bits >= scalar(std::ceil(std::ldexp(p, 24)), bits);
}

Expr Dropout::operator()(const Expr& x) const { return where(keep_, x * scalar(scale_, x), 0); }

Tensor dropout(In x, double p, DropoutOptions options) {
  Call call("dropout", x);
  const Expr given = call.take(x);
  call.require(p >= 0 && p <= 1, "p must be in [0, 1], not ", p);
  const Dropout drop(call, given->shape, p, options.generator);
  return Call::finish(cast(drop(to_compute(given)), floating(given->dtype)));
}

}  // namespace lazyfuse
