// The picture of a small plan, with a box for each op.
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "frontend/inspect/dot_parts.h"
#include "frontend/inspect/forms.h"
#include "frontend/inspect/overview.h"
#include "frontend/inspect/system.h"
#include "frontend/inspect/wording.h"
#include "lazyfuse/error.h"

namespace lazyfuse::inspect {
namespace {

using ir::Id;
using ir::Op;

constexpr int kMostOpsDrawn = 80;

constexpr char kLoad[] = R"(fillcolor="#e2e8f0", color="#475569")";
constexpr char kMemory[] = R"(shape=cylinder, style=filled, fillcolor="#e2e8f0", color="#475569")";
constexpr char kBoundary[] =
    R"(shape=cylinder, style=filled, fillcolor="#fee2e2", color="#dc2626")";

std::string stacked(std::vector<std::string> lines) {
  std::erase(lines, "");
  return absl::StrJoin(lines, "\n");
}

std::string number_text(ir::Bits bits, DType dtype) {
  if (!ir::is_float(dtype)) return ir::to_string(bits, dtype);
  return absl::StrFormat("%g", ir::to_double(bits, dtype));
}

class Picture {
 public:
  explicit Picture(const Explanation& explanation)
      : kernels_(explanation.kernels),
        graph_(explanation.plan.graph),
        sources_(explanation.sources) {
    for (const ir::Value& value : graph_.values) {
      constants_.push_back(constant_text(value, explanation.recorded.scalars));
    }
    for (const Boundary& boundary : explanation.boundaries) boundaries_[boundary.id] = boundary;
  }

  int64_t ops() const {
    int64_t count = 0;
    for (const KernelFacts& facts : kernels_) count += std::ssize(drawn_values(facts.group));
    return count;
  }

  std::string draw() && {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op == Op::input) draw_memory(id);
    }
    for (size_t kernel = 0; kernel < kernels_.size(); ++kernel) draw_kernel(kernel);
    return dot::graph(nodes_ + edges_);
  }

 private:
  static std::string in_memory(Id id) { return absl::StrCat("m", id); }

  bool is_constant(Id id) const { return !constants_[id].empty(); }

  // A value made of numbers alone gets no box: it is written into those of its users. For any
  // other value this is empty.
  std::string constant_text(const ir::Value& value, const std::vector<ir::Bits>& scalars) const {
    if (value.op == Op::literal) return number_text(value.as<ir::Literal>().bits, value.dtype);
    if (value.op == Op::scalar)
      return number_text(scalars[value.as<ir::Numbered>().number], value.dtype);
    if (value.operands.empty() ||
        !std::ranges::all_of(value.operands, [&](Id id) { return is_constant(id); })) {
      return "";
    }
    if (value.op == Op::reshape || value.op == Op::expand) return constants_[value.operands[0]];
    if (value.op == Op::neg && constants_[value.operands[0]][0] != '-') {
      return "-" + constants_[value.operands[0]];
    }
    return ir::is_elementwise(value.op) ? "const" : "";
  }

  std::vector<Id> drawn_values(const ir::Group& group) const {
    const std::vector<Id> writes = group.writes();
    std::vector<Id> ids = group.values;
    std::erase_if(ids,
                  [&](Id id) { return is_constant(id) && std::ranges::count(writes, id) == 0; });
    return ids;
  }

  // "add", or with a constant among the operands, "add(·, 3)".
  std::string call_text(Id id) const {
    const ir::Value& value = graph_[id];
    if (value.op == Op::literal || value.op == Op::scalar) return constants_[id];
    if (std::ranges::none_of(value.operands, [&](Id operand) { return is_constant(operand); })) {
      return op_text(value);
    }
    const auto operand_text = [&](std::string* text, Id operand) {
      *text += is_constant(operand) ? constants_[operand] : "·";
    };
    return absl::StrCat(op_text(value), "(", absl::StrJoin(value.operands, ", ", operand_text),
                        ")");
  }

  // An op names its line only where that starts.
  std::string box_text(Id id, const ir::Group& group) const {
    const bool continues = std::ranges::any_of(graph_[id].operands, [&](Id operand) {
      return sources_[operand] == sources_[id] && !is_constant(operand) &&
             std::ranges::binary_search(group.values, operand);
    });
    return stacked({call_text(id), continues ? "" : short_text(sources_[id])});
  }

  void draw_node(const std::string& name, const std::string& label, Id id,
                 const std::string& style) {
    const std::string tooltip = absl::StrCat("%", id, " ", long_text(sources_[id]));
    absl::StrAppend(&nodes_, "    ", name, " [label=", dot::label(label), ", ", style,
                    ", tooltip=", dot::tooltip(tooltip), "];\n");
  }

  void draw_memory(Id id) {
    const ir::Value& value = graph_[id];
    std::vector<std::string> lines;
    if (value.op == Op::input)
      lines.push_back(absl::StrCat("input ", value.as<ir::Numbered>().number));
    if (const auto output = std::ranges::find(graph_.outputs, id); output != graph_.outputs.end()) {
      lines.push_back(absl::StrCat("output ", output - graph_.outputs.begin()));
    }
    lines.push_back(type_text(value));
    const auto boundary = boundaries_.find(id);
    if (boundary == boundaries_.end()) return draw_node(in_memory(id), stacked(lines), id, kMemory);
    lines.push_back("costs " + bytes_text(boundary->second.bytes));
    lines.push_back(dot::wrapped(ir::describe(boundary->second.reason)));
    draw_node(in_memory(id), stacked(lines), id, kBoundary);
  }

  void draw_kernel(size_t kernel) {
    const ir::Group& group = kernels_[kernel].group;
    nodes_ += dot::cluster_start(kernel, kernels_[kernel]);
    absl::flat_hash_map<Id, std::string> names;
    for (const Id id : group.reads) {
      names[id] = absl::StrCat("k", kernel, "_", id);
      draw_node(names[id], "load", id, kLoad);
      draw_edge(in_memory(id), names[id], "");
    }
    for (const Id id : drawn_values(group)) {
      names[id] = absl::StrCat("k", kernel, "_", id);
      const dot::Colours colours = graph_[id].backward ? dot::kBackward : dot::kForward;
      draw_node(names[id], box_text(id, group), id,
                absl::StrFormat(R"(fillcolor="%s", color="%s", id="box-%d-%d")", colours.fill,
                                colours.line, kernel + 1, id));
    }
    nodes_ += "  }\n";

    absl::flat_hash_set<Id> labelled(group.reads.begin(), group.reads.end());
    for (const Id id : drawn_values(group)) {
      for (const Id operand : graph_[id].operands) {
        if (!names.contains(operand)) continue;
        const bool says_type = changes_type(operand) && labelled.insert(operand).second;
        draw_edge(names[operand], names[id], says_type ? type_text(graph_[operand]) : "");
      }
    }
    for (const Id id : group.writes()) {
      draw_memory(id);
      draw_edge(names[id], in_memory(id), "");
    }
  }

  // Only then do its edges say the type. The dtypes around a mask go without saying.
  bool changes_type(Id id) const {
    const ir::Value& value = graph_[id];
    return std::ranges::none_of(value.operands, [&](Id operand) {
      return graph_[operand].shape == value.shape && value.op != Op::cast &&
             value.op != Op::bitcast;
    });
  }

  void draw_edge(const std::string& from, const std::string& to, const std::string& label) {
    absl::StrAppend(&edges_, "  ", from, " -> ", to,
                    label.empty() ? "" : absl::StrCat(" [label=\" ", label, "\"]"), ";\n");
  }

  const std::vector<KernelFacts>& kernels_;
  const ir::Graph& graph_;
  const std::vector<ir::SourceLine>& sources_;
  std::vector<std::string> constants_;  // By value.
  absl::flat_hash_map<Id, Boundary> boundaries_;
  std::string nodes_;
  std::string edges_;
};

}  // namespace

std::string to_dot(const Explanation& explanation) {
  Picture picture(explanation);
  return picture.ops() <= kMostOpsDrawn ? std::move(picture).draw() : overview(explanation);
}

std::string to_svg(const Explanation& explanation) {
  const std::string dot = to_dot(explanation);
  try {
    return run_program({"dot", "-Tsvg"}, dot);
  } catch (const Error& error) {
    throw Error(absl::StrCat("the graph needs Graphviz: ", error.what()));
  }
}

}  // namespace lazyfuse::inspect
