#include "lazyfuse/tensor.h"

#include <cstddef>
#include <ostream>
#include <string>
#include <vector>

#include "frontend/call.h"
#include "frontend/eval/evaluate.h"
#include "frontend/eval/host_data.h"

namespace lazyfuse {

using namespace frontend;

namespace {

constexpr int64_t kPrintWhole = 1000;  // Elements.
constexpr int64_t kPrintEnds = 3;      // Positions at each end of a dim that is cut short.

// Prints the ends of a tensor, so that only those travel to the host.
class Printer {
 public:
  Printer(std::ostream& out, Expr x) : out_(out), dtype_(x->dtype) {
    const bool too_many = x->numel() > kPrintWhole;
    for (int dim = 0; too_many && dim < x.ndim(); ++dim) {
      if (x->shape[dim] <= 2 * kPrintEnds) continue;
      x = ends(x, dim);
      cut_ |= ir::only(dim);
    }
    shape_ = x->shape;
    bytes_ = download(x.node);
  }

  void print(int dim = 0) {
    if (dim == ir::rank(shape_)) {
      out_ << ir::to_string(load_element(bytes_.data(), next_++, dtype_), dtype_);
      return;
    }
    const std::string separator =
        dim + 1 == ir::rank(shape_) ? ", " : ",\n" + std::string(dim + 1, ' ');
    out_ << '[';
    for (int64_t i = 0; i < shape_[dim]; ++i) {
      if (i > 0) out_ << separator;
      if (i == kPrintEnds && ir::contains(cut_, dim)) out_ << "..." << separator;
      print(dim + 1);
    }
    out_ << ']';
  }

 private:
  static Expr ends(const Expr& x, int dim) {
    ir::expr::Window window(x->shape);
    window.narrow(dim, 0, kPrintEnds);
    const Expr head = slice(x, window);
    window.narrow(dim, x->shape[dim] - kPrintEnds, kPrintEnds);
    const Expr tail = slice(x, window);
    return ir::expr::record(Op::concat, {&head, &tail}, ir::Along{dim});
  }

  std::ostream& out_;
  DType dtype_;
  Shape shape_;
  DimMask cut_ = 0;
  std::vector<std::byte> bytes_;
  int64_t next_ = 0;
};

void read_as(DType as, const ir::NodeRef& node, void* values) {
  require_readable(*node);
  if (node->dtype == as) {
    read(node, values);
  } else {
    convert_elements(download(node).data(), node->dtype, values, as, node->numel());
  }
}

}  // namespace

const Shape& Tensor::shape() const& { return node_of(*this)->shape; }
int Tensor::ndim() const { return ir::rank(shape()); }
int64_t Tensor::numel() const { return ir::numel(shape()); }
DType Tensor::dtype() const { return node_of(*this)->dtype; }
Device Tensor::device() const { return node_of(*this)->device; }

Tensor Tensor::to(DType dtype, Here where) const {
  Call call("to", where);
  return Call::finish(cast(call.take(*this), call.checked(dtype)));
}

Tensor Tensor::to(Device device, Here where) const {
  Call call("to", where);
  return Call::finish(copy_to(call.take(*this), device));
}

void Tensor::read_item(DType as, void* value) const {
  Call call("item");
  const Expr x = call.take(*this);
  call.require(x->numel() == 1, "needs one element, but the shape is ", x->shape);
  read_as(as, node_of(*this), value);
}

void Tensor::read(DType as, void* vector, void* (*resize)(void*, size_t)) const {
  const Call call("to_vector");
  const ir::NodeRef& node = node_of(*this);
  evaluate({&node, 1});  // The device may refuse a tensor that is too large before the host tries.
  const int64_t count = node->numel();
  read_as(as, node,
          allocate_on_host(count * element_size(as), [&] { return resize(vector, count); }));
}

std::ostream& operator<<(std::ostream& out, const Tensor& tensor) {
  Call call("operator<<");
  const Expr x = call.take(tensor);
  require_good_indices(x.node);
  if (x->numel() == 0) return out << "[] " << x;
  Printer(out, detach(x)).print();
  return out << ' ' << x;
}

}  // namespace lazyfuse
