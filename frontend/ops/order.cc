#include "lazyfuse/order.h"

#include <cmath>

#include "frontend/call.h"
#include "ir/record/indexing.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// A call that works along one dim of `x`, which has a dim even if the argument has none.
class Along : public Call {
 public:
  Along(const char* op, const In& input, int given) : Call(op, input), x(take(input)) {
    is_number_ = x.ndim() == 0;
    dim = Call::dim(x, given, is_number_ ? 1 : 0);
    if (is_number_) x = reshape(x, {1});
  }

  int64_t length() const { return x->shape[dim]; }

  Tensor finish(const Expr& result) const {
    return Call::finish(is_number_ && result->numel() == 1 ? reshape(result, {}) : result);
  }

  Expr x;
  int dim = 0;

 private:
  bool is_number_ = false;
};

Tensor accumulate(const Along& call, Op combine, const ScanOptions& options) {
  const DType dtype = call.checked(options.dtype.value_or(total_dtype(call.x->dtype)));
  if (dtype == bool_) combine = combine == Op::add ? Op::max : Op::min;
  return call.finish(scan(combine, cast(call.x, dtype), call.dim));
}

// Two scans: the extreme so far, and the latest position that holds it.
ValuesIndices running_extreme(const Along& call, Op combine) {
  const Expr v = widen(detach(call.x));
  const bool is_float = ir::is_float(v->dtype);
  const Expr best = scan(combine, v, call.dim);
  const Expr holds = is_float ? (v == best) | isnan(v) : v == best;
  const Expr each = positions(v->shape, only(call.dim), v->device);
  const Expr latest = cast(scan(Op::max, where(holds, each, 0), call.dim), int64);
  // The element itself has the gradient, and the right sign if it is 0.
  return {call.finish(is_float ? gather(call.x, call.dim, latest) : best), call.finish(latest)};
}

// Unsigned integers that are in the order of the elements.
Expr order_keys(const Expr& x) {
  const DType dtype = x->dtype;
  if (dtype == bool_) return cast(x, uint8);
  Expr bits = bitcast(x, ir::unsigned_like(dtype));
  if (ir::is_unsigned(dtype)) return bits;
  const Expr sign_bit = literal(std::ldexp(1.0, ir::bit_width(dtype) - 1), bits);
  if (ir::is_signed(dtype)) return bits ^ sign_bit;
  // Counting away from the middle of the range by magnitude, both zeros meet there.
  const Expr key = where(bits < sign_bit, bits | sign_bit, -bits);
  return where(isnan(detach(x)), ~literal(0, bits), key);
}

ValuesIndices first_in_order(const Along& call, int64_t k, bool descending) {
  const Expr keys = order_keys(call.x);
  const Expr order = argsort(descending ? ~keys : keys, k, call.dim);
  return {call.finish(gather_distinct(call.x, call.dim, order)), call.finish(order)};
}

}  // namespace

Tensor cumsum(In x, int dim, ScanOptions options) {
  return accumulate({"cumsum", x, dim}, Op::add, options);
}

Tensor cumprod(In x, int dim, ScanOptions options) {
  return accumulate({"cumprod", x, dim}, Op::mul, options);
}

ValuesIndices cummax(In x, int dim) { return running_extreme({"cummax", x, dim}, Op::max); }
ValuesIndices cummin(In x, int dim) { return running_extreme({"cummin", x, dim}, Op::min); }

ValuesIndices sort(In x, SortOptions options) {
  const Along call("sort", x, options.dim);
  return first_in_order(call, call.length(), options.descending);
}

ValuesIndices topk(In x, int64_t k, TopkOptions options) {
  const Along call("topk", x, options.dim);
  call.require(k >= 0 && k <= call.length(), "k is ", k, ", but dim ", options.dim, " of shape ",
               call.x->shape, " has ", call.length(), " elements");
  return first_in_order(call, k, options.largest);
}

}  // namespace lazyfuse
