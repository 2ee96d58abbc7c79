// Loops in .lf files.
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "frontend/eval/capture.h"
#include "frontend/eval/whole_listing.h"
#include "frontend/explainer.h"
#include "frontend/inspect/system.h"
#include "frontend/record.h"
#include "tests/support/expect.h"
#include "tests/support/rerun.h"

namespace lazyfuse::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;
using X = const Tensor&;
using Tensors = std::vector<Tensor>;

Tensors outputs_of(const ir::Listing& listing, const std::vector<ir::NodeRef>& inputs) {
  const std::vector<ir::NodeRef> nodes =
      frontend::record(listing, default_device(), [&](ir::Id id) {
        // Data that a recorded function made cannot be used outside it, so it gets a new node.
        const ir::Node& data = *inputs[listing.graph[id].as<ir::Numbered>().number];
        ir::NodeRef node = ir::expr::make_node(ir::Op::input, data.dtype, data.shape, data.device);
        node->storage = data.storage;
        return node;
      });
  Tensors outputs;
  for (const ir::Id id : listing.graph.outputs) outputs.push_back(frontend::wrap(nodes[id]));
  return outputs;
}

struct VersionTwo : ::testing::Test {
  void SetUp() override {
    const auto path = std::filesystem::path(LAZYFUSE_GOLDEN_DIR) / "../ir/lf/version_2.lf";
    if (!exists(path)) GTEST_SKIP() << "The file is in the source tree";
    text = inspect::read_file(path);
  }

  std::string text;
};

TEST_F(VersionTwo, PrintsAsItWasAndKeepsItsMeaning) {
  const ir::Listing listing = ir::read_lf(text);
  EXPECT_EQ(ir::to_lf(listing), text.substr(text.find("lazyfuse 2")));
  const Tensors outputs = outputs_of(listing, {frontend::node_of(counting({3, 2}))});
  EXPECT_THAT(values_of(outputs[0]), ElementsAre(16, 23));
  EXPECT_THAT(values_of(outputs[1]), ElementsAre(2, 3, 6, 9, 16, 23));
  EXPECT_THAT(values_of(outputs[2]), ElementsAre(10, 14, 9, 13, 7, 10));
  EXPECT_THAT(values_of(outputs[3]), ElementsAre(54));
  EXPECT_THAT(values_of(outputs[4]), ElementsAre(54, 54));
}

// Whatever the reader lets through, the compiler must take.
TEST_F(VersionTwo, WithAWordChangedIsRefusedOrPlanned) {
  std::vector<std::string> words{"0", "1", "2", "3", "-1", "281474976710656"};
  std::vector<std::pair<size_t, size_t>> places;
  for (size_t start = text.find("%0"); start < text.size();) {
    const size_t end = text.find_first_of(" =[],\n", start);
    if (end > start) places.emplace_back(start, end - start);
    start = end + 1;
  }
  for (const auto& [start, length] : places) words.push_back(text.substr(start, length));
  std::mt19937 random(1);
  int accepted = 0;
  for (int turn = 0; turn < 3000; ++turn) {
    const auto [start, length] = places[random() % places.size()];
    std::string changed = text;
    changed.replace(start, length, words[random() % (turn % 2 == 0 ? 6 : words.size())]);
    try {
      frontend::explain_listing(ir::read_lf(changed), "cpu");
      ++accepted;
    } catch (const ArgumentError& error) {
      ASSERT_THAT(error.what(), ::testing::ContainsRegex("^[0-9]+:[0-9]+: ")) << changed;
    }
  }
  EXPECT_GT(accepted, 50);
}

Tensor recurrence(X w, X xs, int64_t checkpoint_every) {
  const auto step = [&](X h, X x) {
    const Tensor order = from_data(std::vector<int64_t>{2, 0, 1}, {3});
    const Tensor next = tanh(matmul(w, index_select(h, 0, order)) + x) * rand({3});
    return std::pair(next, next * x);
  };
  const auto [last, all] = scan(step, ones({3}), xs, {.checkpoint_every = checkpoint_every});
  return sum(last) + sum(all);
}

TEST(LoopFiles, GiveTheValuesAndKernelsOfWhatWasWritten) {
  const Tensor w = noise({3, 3}, float32, 1, -1, 1);
  const Tensor xs = noise({7, 3}, float32, 2, -1, 1);
  const auto plain = [&](X v) { return recurrence(v, xs, 1); };
  const auto nested = [&](X v) { return recurrence(v, xs, 3); };
  const auto halved = [](X first) {
    return while_loop([](X u) { return sum(u * u) > 0.01; }, [](X u) { return u / 2; }, first);
  };
  const auto layer = checkpoint([](X v) { return sum(sin(matmul(v, v))); });
  const std::vector<Tensors> programs{
      {plain(w)},
      {grad(plain)(w)},
      {grad(nested)(w)},
      {jvp(plain, w, w).second},
      {vmap(grad(plain))(stack({w, -w}))},
      {halved(w), vmap(halved)(w)},
      {grad(layer)(w)},
  };
  for (const Tensors& wanted : programs) {
    std::vector<ir::NodeRef> roots;
    for (X each : wanted) roots.push_back(frontend::node_of(each));
    std::vector<ir::NodeRef> inputs;
    const std::string text = ir::to_lf(frontend::whole_listing(roots, &inputs));
    SCOPED_TRACE(text);
    ASSERT_THAT(text, StartsWith("lazyfuse 2\n"));
    const ir::Listing listing = ir::read_lf(text);
    EXPECT_EQ(ir::to_lf(listing), text);
    EXPECT_EQ(frontend::explain_listing(listing, "")->kernels.size(),
              explain(wanted).kernels.size());

    const Tensors found = outputs_of(listing, inputs);
    eval(found);
    eval(wanted);
    for (size_t i = 0; i < wanted.size(); ++i) EXPECT_TRUE(equal(found[i], wanted[i]));
  }
}

TEST(LoopFiles, AreDumpedOnceForEachGraph) {
  const std::string dump = ::testing::TempDir() + "lazyfuse-loops-" + std::to_string(getpid());
  if (is_rerun_with({"LAZYFUSE_DUMP=" + dump})) {
    const Tensor xs = noise({4, 2});
    for (const double rate : {1, 2, 3}) {
      eval(scan([&](X h, X x) { return std::pair(h + rate * x, h); }, zeros({2}), xs).first);
    }
    return;
  }
  std::vector<std::string> with_loops;
  for (const std::filesystem::path& folder : std::filesystem::directory_iterator(dump)) {
    if (exists(folder / "loops.lf")) {
      with_loops.push_back(inspect::read_file(folder / "loops.lf"));
    } else {
      EXPECT_THAT(inspect::read_file(folder / "graph.lf"), StartsWith("lazyfuse 1\n"));
    }
  }
  std::filesystem::remove_all(dump);
  ASSERT_EQ(with_loops.size(), 1);
  EXPECT_EQ(ir::read_lf(with_loops[0]).bodies.at(0).form.steps, 4);
}

TEST(LoopFiles, NameTheLineColumnAndCauseOfAMistake) {
  const std::string good = R"(lazyfuse 2
h = input : float32[2]
xs = input : float32[5, 2]
l = loop h xs kind=scan carries=1 sequences=1 steps=5
  a = input : float32[2]
  x = input : float32[2] # a slice
  b = add a x
  return b a
y = result l number=1
return y
)";
  EXPECT_EQ(ir::read_lf(good, "f.lf").bodies[0].sources[2], (ir::SourceLine{"f.lf", 7}));
  const std::string as_scan = "kind=scan carries=1 sequences=1 steps=5";
  const std::array<std::string, 3> cases[] = {
      {"lazyfuse 2", "lazyfuse 1", R"(4:5: "loop" needs a file that starts with "lazyfuse 2")"},
      {"=scan", "=for", "4:20: loop: kind must be one of scan, while, call"},
      {"carries=1", "carries=3", "4:33: loop: carries must be from 0 to 2, not 3"},
      {"sequences=1", "sequences=2", "4:45: loop: sequences must be from 0 to 1, not 2"},
      {"steps=5", "steps=0", "4:53: loop: steps must be at least 1"},
      {"steps=5", "steps=4", R"(4:12: loop: "xs" is float32[5, 2], but the first dim of a seq)"},
      {"steps=5", "steps=5 : bool[]", "4:5: loop: it has no type"},
      {as_scan, "kind=while carries=1", R"(4:10: loop: "h" is float32[2], but the first carry)"},
      {as_scan, "kind=call steps=5", R"(4:25: loop: the attribute "steps" is unknown)"},
      {"[2] # a", "[3] # a", "6:7: input: the loop gives it float32[2], not float32[3]"},
      {"a = input", "a = input reusable=true", "5:7: input: that of a loop cannot be reusable"},
      {"add a x", "input : bool[]", "7:7: input: the loop has no operand for it"},
      {"x = input", "x = literal value=0", "8:3: the body must have an input for each of the 2"},
      {"add a x", "add a h", R"(7:13: "h" is not defined on an earlier line of this body)"},
      {"add a x", "less a x", R"(8:10: "b" is bool[2], but its carry starts as float32[2])"},
      {"return b a", "return", "8:3: a body must return something"},
      {"  return b a\ny = result l number=1\nreturn y\n", "", "8:1: the file ends without a"},
      {"result l", "result h", "9:5: result: it takes one operand, which is a loop"},
      {"number=1", "number=2", "9:21: result: number must be from 0 to 1, not 2"},
      {"number=1", "number=1 : float32[2]", "9:25: result: it gives float32[5, 2], not float32[2]"},
      {"result l number=1", "neg l", R"(9:9: "l" is a loop, which only "result" can take)"},
      {"return y", "return l", R"(10:8: "l" is a loop)"},
      {"return y", "return b", R"(10:8: "b" is not defined)"},
  };
  for (const auto& [from, to, message] : cases) {
    const std::string bad = absl::StrReplaceAll(good, {{from, to}});
    EXPECT_THAT(error_of([&] { ir::read_lf(bad, "f.lf"); }), StartsWith("f.lf:" + message));
  }

  std::string deep = "lazyfuse 2\n";
  for (int depth = 0; depth < 1000; ++depth) deep += "l = loop kind=call\n";
  EXPECT_REFUSED(ir::read_lf(deep), "66:5: loops nest at most 64 deep");
}

}  // namespace
}  // namespace lazyfuse::testing
