#include "lazyfuse/creation.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "frontend/call.h"
#include "frontend/eval/host_data.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// Applies the options to the call, and returns the dtype.
DType configure(Call& call, const TensorOptions& options, DType otherwise) {
  call.choose_device(options.device);
  return call.checked(options.dtype.value_or(otherwise));
}

Tensor from_scalars(Call& call, const std::vector<Scalar>& values, const Shape& shape,
                    DType dtype) {
  std::vector<std::byte> bytes(values.size() * element_size(dtype));
  int64_t next = 0;
  for (const Scalar value : values) {
    store_element(bytes.data(), next++, dtype, call.bits(value, dtype));
  }
  return wrap(upload(bytes.data(), dtype, shape, call.device()));
}

Tensor constant(const char* op, double value, const Shape& shape, const TensorOptions& options) {
  Call call(op);
  const DType dtype = configure(call, options, float32);
  return Call::finish(literal(value, dtype, call.device(), call.checked(shape)));
}

Tensor constant_like(const char* op, double value, const In& like) {
  Call call(op, like);
  const Expr x = call.take(like);
  return Call::finish(literal(value, x->dtype, x->device, x->shape));
}

// 0, 1, ..., count - 1.
Expr count_up(Call& call, int64_t count, DType dtype) {
  return cast(positions(call.checked({count}), only(0), call.device()), dtype);
}

Expr integer_range(Call& call, WideInt start, WideInt stop, WideInt step, DType dtype) {
  const WideInt count = (stop - start + step - (step > 0 ? 1 : -1)) / step;
  call.require(count <= kMaxElements, "the range is too long: the limit is 2^48 elements");
  // A sum that wraps on the way is still right if its result fits.
  const DType exact = ir::is_integer(dtype) ? dtype : int64;
  call.require(count == 0 || (fits(start, exact) && fits(start + (count - 1) * step, exact)),
               "the range does not fit ", exact);
  const auto number = [&](WideInt value) {
    return scalar(ir::convert(static_cast<ir::Bits>(value), uint64, exact), exact, call.device());
  };
  return count_up(call, static_cast<int64_t>(count), exact) * number(step) + number(start);
}

Expr float_range(Call& call, double start, double stop, double step) {
  const double count = std::ceil((stop - start) / step);
  call.require(count <= kMaxElements, "the range is too long: the limit is 2^48 elements");
  const Expr i = count_up(call, static_cast<int64_t>(count), float64);
  return i * scalar(step, i) + scalar(start, i);
}

}  // namespace

Tensor detail::from_list(const std::vector<Scalar>& values, Scalar kind, TensorOptions options) {
  Call call("tensor");
  return from_scalars(call, values, {values.size()}, configure(call, options, default_dtype(kind)));
}

Tensor detail::from_rows(const std::vector<std::vector<Scalar>>& rows, Scalar kind,
                         TensorOptions options) {
  Call call("tensor");
  const size_t length = rows.empty() ? 0 : rows.front().size();
  std::vector<Scalar> values;
  for (const std::vector<Scalar>& row : rows) {
    call.require(row.size() == length, "rows have both ", length, " and ", row.size(), " elements");
    values.insert(values.end(), row.begin(), row.end());
  }
  return from_scalars(call, values, {rows.size(), length},
                      configure(call, options, default_dtype(kind)));
}

Tensor detail::from_memory(const void* data, size_t count, DType dtype, const Shape& shape,
                           TensorOptions options) {
  Call call("from_data");
  const DType target = configure(call, options, dtype);
  const int64_t numel = ir::numel(call.checked(shape));
  call.require(count == static_cast<size_t>(numel), "shape ", shape, " needs ", numel,
               " elements, but the data has ", count);
  if (target == dtype) return wrap(upload(data, dtype, shape, call.device()));
  std::vector<std::byte> converted = host_bytes(numel * element_size(target));
  convert_elements(data, dtype, converted.data(), target, numel);
  return wrap(upload(converted.data(), target, shape, call.device()));
}

Tensor tensor(Scalar value, TensorOptions options) {
  Call call("tensor");
  return Call::finish(call.scalar(value, configure(call, options, default_dtype(value))));
}

Tensor zeros(Shape shape, TensorOptions options) { return constant("zeros", 0, shape, options); }
Tensor ones(Shape shape, TensorOptions options) { return constant("ones", 1, shape, options); }
Tensor empty(Shape shape, TensorOptions options) { return constant("empty", 0, shape, options); }

Tensor full(Shape shape, Scalar value, TensorOptions options) {
  Call call("full");
  const DType dtype = configure(call, options, default_dtype(value));
  return Call::finish(call.scalar(value, dtype, call.checked(shape)));
}

Tensor zeros_like(In x) { return constant_like("zeros_like", 0, x); }
Tensor ones_like(In x) { return constant_like("ones_like", 1, x); }

Tensor full_like(In x, Scalar value) {
  Call call("full_like", x);
  const Expr like = call.take(x);
  return Call::finish(call.scalar(value, like->dtype, like->shape));
}

Tensor arange(Scalar stop, TensorOptions options) { return arange(0, stop, 1, options); }

Tensor arange(Scalar start, Scalar stop, TensorOptions options) {
  return arange(start, stop, 1, options);
}

Tensor arange(Scalar start, Scalar stop, Scalar step, TensorOptions options) {
  Call call("arange");
  const bool floats = is_float(start) || is_float(stop) || is_float(step);
  const DType dtype = configure(call, options, floats ? float32 : int64);
  const double from = to_double(start);
  const double to = to_double(stop);
  const double by = to_double(step);
  const auto leads = [by](auto a, auto b) { return a == b || (a < b) == (by > 0); };
  call.require(std::isfinite(from) && std::isfinite(to) && std::isfinite(by) && by != 0 &&
                   (floats ? leads(from, to) : leads(to_integer(start), to_integer(stop))),
               "steps of ", step, " do not lead from ", start, " to ", stop);
  const Expr values =
      floats ? float_range(call, from, to, by)
             : integer_range(call, to_integer(start), to_integer(stop), to_integer(step), dtype);
  return Call::finish(cast(values, dtype));
}

Tensor linspace(double start, double stop, int64_t steps, TensorOptions options) {
  Call call("linspace");
  const DType dtype = configure(call, options, float32);
  const Expr i = count_up(call, steps, float64);
  const auto last = static_cast<double>(steps - 1);
  const auto distance = [&](const Expr& count) {
    const double gaps = std::max(last, 1.0);
    // Dividing last is exact wherever the result is whole, and truncation needs that.
    if (!ir::is_float(dtype)) return count * scalar(stop - start, i) / scalar(gaps, i);
    if (std::isfinite(stop - start)) return count * scalar((stop - start) / gaps, i);
    return count * scalar((stop / 2 - start / 2) / gaps, i) * 2;
  };
  // Each half counts from its own end, so that both ends are exact.
  const Expr values = where(i <= scalar(last / 2, i), scalar(start, i) + distance(i),
                            scalar(stop, i) - distance(scalar(last, i) - i));
  return Call::finish(cast(values, dtype));
}

Tensor eye(int64_t size, TensorOptions options) {
  Call call("eye");
  const DType dtype = configure(call, options, float32);
  const Shape shape = call.checked({size, size});
  const Device device = call.device();
  return Call::finish(
      cast(positions(shape, only(0), device) == positions(shape, only(1), device), dtype));
}

}  // namespace lazyfuse
