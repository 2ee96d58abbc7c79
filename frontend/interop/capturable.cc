#include "frontend/interop/capturable.h"

#include <absl/strings/str_cat.h>

#include <mutex>
#include <utility>

#include "frontend/eval/walk.h"
#include "ir/record/loop.h"
#include "lazyfuse/error.h"

namespace lazyfuse::frontend {
namespace {

struct Checker {
  void check_under(const ir::NodeRef& root) const {
    const auto enter = [&](ir::Node& node) {
      return !node.storage && std::exchange(node.marks.walk, walk) != walk;
    };
    post_order(root, enter, [&](const ir::NodeRef& node) { check(*node); });
  }

  void check(const ir::Node& node) const {
    if (node.op == ir::Op::random_bits) {
      refuse(node,
             "each replay would make the same random draw; eval that before the capture, or read "
             "it from a blob");
    }
    if (node.loop) {
      if (node.loop->form.kind == ir::Loop::Kind::while_loop) {
        refuse(node, "a while_loop has to read its test; use scan");
      }
      for (const ir::expr::Expr& result : node.loop->body.results) check_under(result.node);
      return;
    }
    for (const std::weak_ptr<ir::Node>& weak : node.companions) {  // They are computed with it.
      if (const ir::NodeRef companion = weak.lock()) check_under(companion);
    }
  }

  [[noreturn]] void refuse(const ir::Node& node, const char* why) const {
    throw DeviceError(absl::StrCat("eval_into: the stream in scope is being captured, but ", why,
                                   ir::expr::at_line(node.where.line() != 0 ? node.where : call)));
  }

  uint64_t walk;
  std::source_location call;
};

}  // namespace

void require_capturable(const ir::NodeRef& node) {
  const std::scoped_lock lock(ir::graph_mutex());
  Checker{new_walk(), node->where}.check_under(node);
}

}  // namespace lazyfuse::frontend
