#include "frontend/interop/borrowed.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <utility>
#include <vector>

#include "frontend/call.h"
#include "frontend/eval/evaluate.h"
#include "frontend/interop/capturable.h"
#include "runtime/backend.h"
#include "runtime/turn.h"

namespace lazyfuse {

using namespace frontend;
using namespace ir::expr;

namespace {

// Strided elements in the order of their addresses.
struct Layout {
  Layout(const Shape& shape, const ir::Ints& strides) : flips(shape) {
    std::vector<int> dims(shape.size());
    std::iota(dims.begin(), dims.end(), 0);
    std::ranges::stable_sort(dims, std::greater{}, [&](int dim) { return std::abs(strides[dim]); });
    order = dims;
    for (const int dim : dims) {
      const int64_t extent = shape[dim];
      const int64_t step = std::abs(strides[dim]);
      distinct.push_back(step == 0 ? 1 : extent);
      if (step == 0) continue;
      span += (extent - 1) * step;
      if (strides[dim] < 0) {
        first += (extent - 1) * step;
        flips.narrow(dim, extent - 1, extent, -1);
      }
      if (steps.size() != 0 && steps[-1] == extent * step) {
        extents[-1] *= extent;
        steps[-1] = step;
      } else {
        extents.push_back(extent);
        steps.push_back(step);
      }
    }
  }

  // Whether each run of elements ends before the next begins.
  bool is_nested() const {
    int64_t rest = span;
    for (int dim = 0; dim < ir::rank(steps); ++dim) {
      rest -= (extents[dim] - 1) * steps[dim];
      if (rest > steps[dim]) return false;
    }
    return true;
  }

  Window flips;       // Reverses the dims of negative stride.
  Shape order;        // The dims, by falling size of stride.
  Shape distinct;     // The extents in that order, with 1 for a stride of 0.
  Shape extents;      // The extents of the dims that have a stride, with contiguous ones merged.
  Shape steps;        // The size of the stride of each of `extents`.
  int64_t span = 1;   // From the lowest element to the highest.
  int64_t first = 0;  // Where the first element lies in that.
};

// Each dim but the last is a row of windows into what the dims after it span.
Expr view(const Call& call, const Expr& flat, int64_t start, const Shape& shape,
          const Layout& layout) {
  Expr x = slice(flat, Window({layout.span}, {{start}, {1}}));
  for (int dim = 0; dim < ir::rank(layout.steps); ++dim) {
    const int64_t extent = layout.extents[dim];
    const int64_t step = layout.steps[dim];
    if (dim + 1 == ir::rank(layout.steps)) {
      Window window(x->shape);
      window.narrow(dim, 0, extent, step);
      x = slice(x, window);
    } else {
      x = unfold(x, dim, x->shape[dim] - (extent - 1) * step, step);
      call.checked(x->shape);
    }
  }
  x = reshape(x, layout.distinct);
  if (x.ndim() == 0) return x;
  Shape back = layout.order;
  for (int dim = 0; dim < x.ndim(); ++dim) back[static_cast<int>(layout.order[dim])] = dim;
  return slice(broadcast(permute(x, back), shape), layout.flips);
}

// With 0 wherever a stride leads nowhere.
ir::Ints checked_strides(const Call& call, const Shape& shape, const Shape& given) {
  call.require(given.size() == 0 || given.size() == shape.size(), "strides ", given,
               " do not match shape ", shape);
  ir::Ints strides(shape.size());
  WideInt span = 0;
  int64_t dense = 1;
  for (int dim = ir::rank(shape) - 1; dim >= 0; dense *= shape[dim--]) {
    strides[dim] = given.size() == 0 ? dense : given[dim];
    if (shape[dim] == 1 || ir::numel(shape) == 0) strides[dim] = 0;
    span += std::max(WideInt{strides[dim]}, -WideInt{strides[dim]}) * (shape[dim] - 1);
    call.require(span < kMaxElements, "strides ", given, " spread shape ", shape,
                 " over more than 2^48 elements");
  }
  return strides;
}

}  // namespace

Tensor frontend::borrow(const Call& call, detail::Pointer data, const Shape& shape, Device device,
                        BlobOptions options) {
  refuse_in_function("borrow memory", {});
  call.require(options.dtype || data.dtype, "the pointer is to no C++ number, so give .dtype");
  const DType dtype = call.checked(options.dtype.value_or(data.dtype.value_or(float32)));
  const int64_t size = element_size(dtype);
  call.require(size == element_size(data.dtype.value_or(dtype)), "the pointer is to ",
               data.dtype.value_or(dtype), ", whose size is not that of ", dtype);
  const ir::Ints strides = checked_strides(call, call.checked(shape), options.strides);
  const Layout layout(shape, strides);
  const bool is_empty = ir::numel(shape) == 0;

  runtime::Backend& backend = runtime::backend(device);
  const auto address = std::bit_cast<runtime::Address>(data.address);
  const runtime::Address begin = address - layout.first * size;
  const runtime::Address end = begin + (is_empty ? 0 : layout.span * size);
  if (!is_empty) {
    call.require(address != 0, "the pointer is null");
    call.require(address % size == 0, "the pointer ", data.address, " is not aligned for ", dtype);
    call.require(begin < end && backend.reaches(begin) && backend.reaches(end - 1), "shape ", shape,
                 " at ", data.address, " is not in memory that ", device, " can use");
  }
  if (options.owner && device.is_cuda()) runtime::Turn::start_tracking();

  // Kernels take every buffer to be aligned. So they see what is not as an offset.
  const runtime::Address aligned = begin - begin % ir::kArrayAlignment;
  const auto start = static_cast<int64_t>(begin - aligned) / size;
  const Expr flat{make_node(Op::input, dtype, {start + layout.span}, device)};
  flat.node->storage = backend.allocator.borrow(
      aligned, {.begin = begin, .end = end, .writable = data.writable, .owner = options.owner});
  const Expr elements =
      is_empty ? literal(0, dtype, device, shape) : view(call, flat, start, shape, layout);
  elements.node->follows_memory = true;

  ir::NodeRef blob = make_node(Op::blob, dtype, shape, device);
  blob->attributes = ir::Strided{start + layout.first, strides};
  blob->operands = {elements.node, flat.node};
  return wrap(std::move(blob));
}

Tensor detail::borrow(Pointer data, const Shape& shape, Device device, BlobOptions options,
                      Here where) {
  return frontend::borrow(Call("from_blob", where), data, shape, device, std::move(options));
}

void eval_into(const Tensor& blob, In value) {
  Call call("eval_into", value);
  refuse_in_function("call eval_into", Access::where(value));
  call.take(blob);
  const ir::Node& target = *node_of(blob);
  call.require(is_blob(target), "the destination is not what from_blob or from_dlpack returned");
  call.require(loan_of(target).writable, "the destination is read-only");
  Expr x = detach(call.take(value));
  call.require_broadcasts(x, target.shape);
  if (target.numel() == 0) return;
  const auto& [first, strides] = target.as<ir::Strided>();
  const Layout layout(target.shape, strides);
  call.require(layout.is_nested() && ir::numel(layout.extents) == target.numel(), "strides ",
               Shape(strides), " make the destination's rows overlap in shape ", target.shape);

  // Reordering the value, and not the stores, lets a kernel write consecutive addresses.
  x = broadcast(cast(x, target.dtype), target.shape);
  if (x.ndim() > 0) x = permute(slice(x, layout.flips), layout.order);
  x = reshape(x, layout.extents);
  const ir::Strided rising{first - layout.first, {layout.steps.begin(), layout.steps.end()}};
  const Expr store = record(Op::store_into, {&x}, rising);
  x = {};

  const runtime::JoinCapture capture(target.device);
  if (runtime::JoinCapture::has_joined()) require_capturable(store.node);
  evaluate_readings_of(loan_of(target));
  evaluate(store.node, storage_of_blob(target));
}

StreamScope::StreamScope(CUstream_st* stream) { runtime::enter_stream(stream); }

StreamScope::~StreamScope() { runtime::leave_stream(); }

}  // namespace lazyfuse
