#include "frontend/eval/host_data.h"

#include "frontend/eval/evaluate.h"
#include "frontend/eval/readings.h"
#include "ir/record/tape.h"
#include "runtime/index_checks.h"
#include "runtime/turn.h"

namespace lazyfuse::frontend {

using ir::expr::Expr;

ir::NodeRef upload(const void* data, DType dtype, const Shape& shape, Device device) {
  ir::NodeRef node = ir::expr::make_node(ir::Op::input, dtype, shape, device);
  runtime::Backend& backend = runtime::backend(device);
  const runtime::Turn turn(backend);
  std::shared_ptr<runtime::Buffer> buffer =
      backend.allocator.allocate(node->bytes(), turn.stream());
  backend.upload(buffer->address(), data, node->bytes());
  node->storage = std::move(buffer);
  return node;
}

void read(const ir::NodeRef& node, void* data) {
  require_readable(*node);
  if (is_blob(*node)) return read(new_reading(*node), data);
  evaluate({&node, 1});
  // Storage never changes once it is set, so this needs no lock.
  const runtime::Buffer& buffer = runtime::buffer_of(*node->storage);
  runtime::IndexChecks::throw_if_failed(buffer.checks.get());
  runtime::fetch(buffer, 0, data, node->bytes());
}

std::vector<std::byte> download(const ir::NodeRef& node) {
  // Evaluating first lets the device refuse a tensor that is too large before the host tries.
  evaluate({&node, 1});
  std::vector<std::byte> bytes = host_bytes(node->bytes());
  read(node, bytes.data());
  return bytes;
}

std::string download(const ir::Storage& storage, int64_t bytes) {
  std::string data(bytes, '\0');
  runtime::fetch(runtime::buffer_of(storage), 0, data.data(), bytes);
  return data;
}

Expr copy_to(const Expr& x, Device device) {
  if (x->device == device) return x;
  runtime::backend(device);  // If it is missing, this throws before anything is evaluated.
  return with_gradient(
      {upload(download(x.node).data(), x->dtype, x->shape, device)}, x,
      [](const Expr& dy, const Expr& x, const Expr&) { return copy_to(dy, x->device); });
}

}  // namespace lazyfuse::frontend
