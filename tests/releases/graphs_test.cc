// The .lf files that a release wrote still mean what they did.
#include <gtest/gtest.h>

#include <filesystem>

#include "frontend/eval/capture.h"
#include "frontend/inspect/system.h"
#include "frontend/record.h"
#include "tests/support/expect.h"

namespace lazyfuse::testing {
namespace {

TEST(Releases, TheirGraphsGiveTheSameResults) {
  const std::filesystem::path folder = LAZYFUSE_RELEASES_DIR "/0.1";
  if (!exists(folder)) GTEST_SKIP() << "The files are in the source tree";
  std::map<std::string, Tensor> expected = load_safetensors(folder / "results.safetensors");
  for (const std::string name : {"indexing", "integers", "loss", "windows"}) {
    const ir::Listing listing = ir::read_lf(inspect::read_file(folder / (name + ".lf")));
    const ir::Graph& graph = listing.graph;
    const std::vector<ir::NodeRef> nodes = frontend::record(
        listing, default_device(),
        [&](ir::Id id) { return frontend::node_of(counting(graph[id].shape, graph[id].dtype)); });
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const Tensor actual = frontend::wrap(nodes[graph.outputs[i]]);
      const Tensor wanted = expected.extract(name + "." + std::to_string(i)).mapped();
      EXPECT_TRUE(actual.shape() == wanted.shape() && allclose(actual, wanted, 1e-5, 1e-4))
          << name << i;
    }
  }
  EXPECT_TRUE(expected.empty());
}

}  // namespace
}  // namespace lazyfuse::testing
