#include "tests/support/snapshot.h"

#include "frontend/eval/capture.h"
#include "frontend/eval/host_data.h"

namespace lazyfuse::testing {

Problem snapshot(const std::vector<Tensor>& tensors) {
  const frontend::Capture capture = frontend::capture(tensors);
  Feed feed{std::vector<std::string>(capture.inputs.size()), capture.scalars};
  for (const ir::Value& value : capture.graph.values) {
    if (value.op != ir::Op::input || value.bytes() == 0) continue;
    const int64_t number = value.as<ir::Numbered>().number;
    if (value.bytes() <= std::ssize(feed.inputs[number])) continue;
    feed.inputs[number] = frontend::download(*capture.inputs[number], value.bytes());
  }
  return {capture.graph, std::move(feed)};
}

}  // namespace lazyfuse::testing
