#include "ir/graph.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "ir/order.h"

namespace lazyfuse::ir {
namespace {

std::string attributes_text(const Value& value) {
  switch (value.op) {
    case Op::literal: return " " + to_string(value.bits(), value.dtype);
    case Op::pad:
    case Op::fold_pad:
      return absl::StrCat(" ", name(value.border()), " {",
                          absl::StrJoin(value.attributes.begin() + 1, value.attributes.end(), ", "),
                          "}");
    case Op::reduce:
    case Op::reduce_parts: {
      std::vector<int> dims;
      for (int dim = 0; dim < kMaxRank; ++dim) {
        if (value.reduces(dim)) dims.push_back(dim);
      }
      return absl::StrCat(" ", name(value.combine()), " {", absl::StrJoin(dims, ", "), "}");
    }
    case Op::scan: {
      const Scan scan = Scan::of(value);
      return absl::StrCat(
          " ", name(scan.combine), " {", scan.dim, "}", scan.reversed ? " reversed" : "",
          value.operands.size() > 1 ? absl::StrCat(" in tiles of ", scan.tile) : "");
    }
    case Op::argsort:
    case Op::merge: {
      const Runs runs = Runs::of(value);
      return absl::StrCat(" {", runs.dim, "} first ", runs.kept, " of each ", runs.length);
    }
    case Op::reduce_range:
    case Op::scatter:
    case Op::scatter_parts:
      return absl::StrCat(" ", value.combine() == Op::identity ? "assign" : name(value.combine()));
    default:
      if (value.attributes.size() == 0) return "";
      return absl::StrCat(" {", absl::StrJoin(value.attributes, ", "), "}");
  }
}

}  // namespace

std::string to_string(const Graph& graph, Id id) {
  const Value& value = graph[id];
  std::string text = absl::StrCat("%", id, " = ", name(value.op));
  for (const Id operand : value.operands) absl::StrAppend(&text, " %", operand);
  absl::StrAppend(&text, attributes_text(value), " : ", name(value.dtype), to_string(value.shape));
  return text;
}

std::string to_string(const Graph& graph) {
  std::string text;
  for (Id id = 0; id < graph.size(); ++id) absl::StrAppend(&text, to_string(graph, id), "\n");
  absl::StrAppend(&text, "return");
  for (const Id output : graph.outputs) absl::StrAppend(&text, " %", output);
  return text + "\n";
}

}  // namespace lazyfuse::ir
