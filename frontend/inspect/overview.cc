#include "frontend/inspect/overview.h"

#include <absl/container/btree_map.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "frontend/inspect/dot_parts.h"
#include "frontend/inspect/wording.h"

namespace lazyfuse::inspect {
namespace {

using ir::Id;

constexpr size_t kMostRows = 12;  // Past this, a row holds a whole direction.
constexpr size_t kMostNamed = 6;  // Of a list of numbers.
constexpr int kLongestEdge = 2;   // In kernels, along the longest path.

std::string cell_text(const std::string& text) {
  return absl::StrReplaceAll(html_text(text), {{"\\", "\\\\"}, {"\n", R"(<br align="left"/>)"}});
}

std::string row(const char* colour, const std::string& left, const std::string& right) {
  return absl::StrFormat(R"(<tr><td bgcolor="%s" align="left">%s</td>)"
                         R"(<td bgcolor="%s" align="left" balign="left">%s</td></tr>)",
                         colour, cell_text(left), colour, cell_text(right));
}

// "inputs 0, 3", or no row.
std::string numbers_row(const char* colour, const char* verb, const std::string& noun,
                        std::vector<int64_t> numbers) {
  if (numbers.empty()) return "";
  const size_t count = numbers.size();
  numbers.resize(std::min(count, kMostNamed));
  return row(
      colour, verb,
      absl::StrCat(noun, count > 1 ? "s " : " ", absl::StrJoin(numbers, ", "),
                   count > kMostNamed ? absl::StrCat(" and ", count - kMostNamed, " more") : ""));
}

// The ids in groups of equal keys, in the order in which those first appear.
template <class KeyOf>
std::vector<std::vector<Id>> gather(const std::vector<Id>& ids, KeyOf key_of) {
  absl::btree_map<decltype(key_of(0)), size_t> places;
  std::vector<std::vector<Id>> groups;
  for (const Id id : ids) {
    const auto [place, is_new] = places.try_emplace(key_of(id), groups.size());
    (is_new ? groups.emplace_back() : groups[place->second]).push_back(id);
  }
  return groups;
}

std::string op_rows(const Explanation& explanation, const ir::Group& group) {
  const ir::Graph& graph = explanation.plan.graph;
  const std::vector<ir::SourceLine>& sources = explanation.sources;
  std::vector<Id> ids = group.values;
  const auto is_idle = [&](Id id) { return !ir::does_work(graph[id].op); };
  if (!std::ranges::all_of(ids, is_idle)) std::erase_if(ids, is_idle);
  auto rows = gather(ids, [&](Id id) { return std::pair(graph[id].backward, sources[id]); });
  if (rows.size() > kMostRows) rows = gather(ids, [&](Id id) { return graph[id].backward; });

  std::string html;
  for (const std::vector<Id>& ops : rows) {
    const ir::SourceLine& first = sources[ops.front()];
    const bool has_one_line = std::ranges::all_of(ops, [&](Id id) { return sources[id] == first; });
    html += row((graph[ops.front()].backward ? dot::kBackward : dot::kForward).fill,
                short_text(first) + (has_one_line ? "" : " and on"),
                dot::wrapped(ops_text(graph, ops)));
  }
  return html;
}

std::string edge(const ir::Graph& graph, int writer, int reader, const std::vector<Id>& values) {
  const Id largest = std::ranges::max(values, {}, [&](Id id) { return graph[id].bytes(); });
  const std::string more =
      values.size() > 1 ? absl::StrCat(" and ", values.size() - 1, " more") : "";
  return absl::StrFormat("  k%d -> k%d [label=\" %s%s\", ltail=cluster_%d, lhead=cluster_%d];\n",
                         writer, reader, type_text(graph[largest]), more, writer, reader);
}

}  // namespace

std::string overview(const Explanation& explanation) {
  const ir::Graph& graph = explanation.plan.graph;
  std::vector<int> writer_of(graph.size());
  for (const Boundary& boundary : explanation.boundaries) writer_of[boundary.id] = boundary.writer;

  std::string nodes;
  std::string edges = "  compound=true; ranksep=0.3; edge [color=\"#dc2626\"];\n";
  std::vector<int> depths(explanation.kernels.size());
  for (int kernel = 0; kernel < std::ssize(explanation.kernels); ++kernel) {
    const KernelFacts& facts = explanation.kernels[kernel];
    std::vector<int64_t> inputs;
    absl::btree_map<int, std::vector<Id>> by_writer;
    for (const Id id : facts.group.reads) {
      if (graph[id].op == ir::Op::input) {
        inputs.push_back(graph[id].as<ir::Numbered>().number);
      } else {
        by_writer[writer_of[id]].push_back(id);
        depths[kernel] = std::max(depths[kernel], depths[writer_of[id]] + 1);
      }
    }
    std::vector<int64_t> far_writers;
    for (const auto& [writer, values] : by_writer) {
      if (depths[kernel] - depths[writer] > kLongestEdge) {
        far_writers.push_back(writer + 1);
      } else {
        edges += edge(graph, writer, kernel, values);
      }
    }
    std::vector<int64_t> outputs;
    const std::vector<Id> writes = facts.group.writes();
    for (int64_t output = 0; output < std::ssize(graph.outputs); ++output) {
      if (std::ranges::count(writes, graph.outputs[output]) > 0) outputs.push_back(output);
    }

    nodes += dot::cluster_start(kernel, facts);
    absl::StrAppendFormat(
        &nodes,
        R"(    k%d [id="box-%d", shape=plain, style="", tooltip=%s, label=<)"
        R"(<table border="0" cellspacing="1" cellpadding="2">%s%s%s%s</table>>];)"
        "\n  }\n",
        kernel, kernel + 1, dot::tooltip(facts.name + " " + long_text(facts.source)),
        numbers_row("#e2e8f0", "reads", "input", inputs),
        numbers_row("#fee2e2", "reads", "from kernel", far_writers),
        op_rows(explanation, facts.group), numbers_row("#e2e8f0", "writes", "output", outputs));
  }
  return dot::graph(nodes + edges);
}

}  // namespace lazyfuse::inspect
