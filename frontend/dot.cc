#include "frontend/dot.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>
#include <vector>

namespace lazyfuse::frontend {
namespace {

using ir::Id;
using ir::Op;

constexpr char kForward[] = R"(fillcolor="#dbeafe", color="#3b82f6")";
constexpr char kBackward[] = R"(fillcolor="#ffedd5", color="#f97316")";
constexpr char kLoad[] = R"(fillcolor="#e2e8f0", color="#475569")";
constexpr char kMemory[] = R"(shape=cylinder, style=filled, fillcolor="#e2e8f0", color="#475569")";
constexpr char kLegend[] = R"(  label=<<font color="#3b82f6">&#9632; forward</font> &nbsp;
    <font color="#f97316">&#9632; backward</font> &nbsp; <font color="#475569">&#9632; memory</font>>;
)";
constexpr char kStyle[] = R"(  graph [fontname="Helvetica", fontsize=12, nodesep=0.2, ranksep=0.2];
  node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", height=0.25,
        width=0.5, margin="0.08,0.04"];
  edge [fontname="Helvetica", fontsize=9, color="#64748b", fontcolor="#475569", arrowsize=0.6];
)";

std::string bytes_text(int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"B", "kB", "MB"}) {
    if (amount < 999.5) return absl::StrFormat("%.3g %s", amount, unit);
    amount /= 1000;
  }
  return absl::StrFormat("%.1f GB", amount);
}

std::string number_text(ir::Bits bits, DType dtype) {
  if (!ir::is_float(dtype)) return ir::to_string(bits, dtype);
  return absl::StrFormat("%g", ir::to_double(bits, dtype));
}

std::string type_text(const ir::Value& value) {
  return ir::name(value.dtype) + ir::to_string(value.shape);
}

std::string op_text(const ir::Value& value) {
  switch (value.op) {
    case Op::pad:
    case Op::fold_pad: return absl::StrCat(name(value.op), " ", name(value.border()));
    case Op::reduce: return absl::StrCat(name(value.op), " ", name(value.combine()));
    default: return name(value.op);
  }
}

class Picture {
 public:
  Picture(const ir::Plan& plan, std::span<const ir::Bits> scalars)
      : plan_(plan), graph_(plan.graph) {
    for (const ir::Value& value : graph_.values)
      constants_.push_back(constant_text(value, scalars));
  }

  std::string draw() && {
    for (Id id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op != Op::input) continue;
      draw_memory(id, absl::StrCat("input ", graph_[id].attributes[0]));
    }
    for (size_t kernel = 0; kernel < plan_.groups.size(); ++kernel) draw_kernel(kernel);
    return absl::StrCat("digraph plan {\n", kStyle, nodes_, edges_, kLegend, "}\n");
  }

 private:
  static std::string in_memory(Id id) { return absl::StrCat("m", id); }
  static std::string in_kernel(size_t kernel, Id id) { return absl::StrCat("k", kernel, "_", id); }

  bool is_constant(Id id) const { return !constants_[id].empty(); }

  // A value made of numbers alone gets no box: it is written into those of its users. For any
  // other value this is empty.
  std::string constant_text(const ir::Value& value, std::span<const ir::Bits> scalars) const {
    if (value.op == Op::literal) return number_text(value.bits(), value.dtype);
    if (value.op == Op::scalar) return number_text(scalars[value.attributes[0]], value.dtype);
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

  // "add", or with a constant among the operands, "add(·, 3)".
  std::string call_text(const ir::Value& value) const {
    if (std::ranges::none_of(value.operands, [&](Id id) { return is_constant(id); })) {
      return op_text(value);
    }
    const auto operand_text = [&](std::string* text, Id id) {
      *text += is_constant(id) ? constants_[id] : "·";
    };
    return absl::StrCat(op_text(value), "(", absl::StrJoin(value.operands, ", ", operand_text),
                        ")");
  }

  void draw_memory(Id id, const std::string& role) {
    absl::StrAppend(&nodes_, "  ", in_memory(id), " [label=\"", role, "\\n", type_text(graph_[id]),
                    "\", ", kMemory, "];\n");
  }

  void draw_kernel(size_t kernel) {
    const ir::Group& group = plan_.groups[kernel];
    const std::vector<Id> writes = group.writes();
    absl::StrAppend(
        &nodes_, "  subgraph cluster_", kernel, " {\n    label=\"kernel ", kernel + 1, ": reads ",
        bytes_text(ir::bytes_read(plan_, group)), ", writes ",
        bytes_text(ir::bytes_written(plan_, group)), "\";\n    tooltip=\"",
        ir::kernel_name(plan_, group), "\";\n",
        R"(    labeljust=l; style="rounded,filled"; fillcolor="#f8fafc"; color="#94a3b8";)", "\n");
    for (const Id id : group.reads) {
      absl::StrAppend(&nodes_, "    ", in_kernel(kernel, id), " [label=load, ", kLoad, "];\n");
      draw_edge(in_memory(id), in_kernel(kernel, id), "");
    }
    for (const Id id : group.values) {
      if (!is_constant(id) || std::ranges::binary_search(writes, id)) draw_op(kernel, id);
    }
    nodes_ += "  }\n";

    for (const ir::Root& root : group.roots) {
      if (!root.stored) continue;
      const auto output = std::ranges::find(graph_.outputs, root.id);
      draw_memory(root.id, output == graph_.outputs.end()
                               ? ir::describe(root.reason)
                               : absl::StrCat("output ", output - graph_.outputs.begin()));
      draw_edge(in_kernel(kernel, root.id), in_memory(root.id), "");
    }
  }

  void draw_op(size_t kernel, Id id) {
    const ir::Value& value = graph_[id];
    const std::string name = in_kernel(kernel, id);
    const bool is_number = value.op == Op::literal || value.op == Op::scalar;
    absl::StrAppend(&nodes_, "    ", name, " [label=\"",
                    is_number ? constants_[id] : call_text(value), "\", ",
                    value.backward ? kBackward : kForward, "];\n");
    for (const Id operand : value.operands) {
      if (std::ranges::binary_search(plan_.groups[kernel].reads, operand)) {
        draw_edge(in_kernel(kernel, operand), name, "");
      } else if (!is_constant(operand)) {
        const std::string from = in_kernel(kernel, operand);
        const bool label = changes_type(operand) && labelled_.insert(from).second;
        draw_edge(from, name, label ? type_text(graph_[operand]) : "");
      }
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

  const ir::Plan& plan_;
  const ir::Graph& graph_;
  std::vector<std::string> constants_;  // By value.
  absl::flat_hash_set<std::string> labelled_;
  std::string nodes_;
  std::string edges_;
};

}  // namespace

std::string to_dot(const ir::Plan& plan, std::span<const ir::Bits> scalars) {
  return Picture(plan, scalars).draw();
}

}  // namespace lazyfuse::frontend
