#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include "ir/lf/lf.h"
#include "ir/lf/loops.h"

namespace lazyfuse::ir {
namespace {

std::string loop_attributes(const Listing& body) {
  const auto [kind, steps, reversed] = body.form;
  std::string text = absl::StrCat(" kind=", lf::name(kind));
  if (kind != Loop::Kind::call) absl::StrAppend(&text, " carries=", body.carries);
  if (kind != Loop::Kind::scan) return text;
  return absl::StrCat(text, " sequences=", body.sequences, " steps=", steps,
                      reversed ? " reverse=true" : "");
}

std::string loop_text(const Listing& listing, Id id) {
  const Value& loop = listing.graph[id];
  std::string text = absl::StrCat("%", id, " = loop");
  for (const Id operand : loop.operands) absl::StrAppend(&text, " %", operand);
  return text + loop_attributes(listing.body_of(loop)) + (loop.backward ? " @backward" : "");
}

void append_lines(std::string& text, const Listing& listing, const std::string& indent) {
  Graph graph = listing.graph;
  for (Value& value : graph.values) {
    if (value.op == Op::store_into) value.op = Op::identity;  // A file has no destination.
  }
  for (Id id = 0; id < graph.size(); ++id) {
    const bool is_loop = graph[id].op == Op::loop;
    text += indent + (is_loop ? loop_text(listing, id) : to_string(graph, id, listing.scalars));
    if (graph[id].held) text += " @held";
    if (!listing.sources.empty() && !listing.sources[id].file.empty()) {
      const auto& [file, line] = listing.sources[id];
      absl::StrAppend(&text, " @\"", absl::Utf8SafeCEscape(file), "\":", line);
    }
    text += "\n";
    if (is_loop) append_lines(text, listing.body_of(graph[id]), indent + "  ");
  }
  text += indent + outputs_text(graph);
}

}  // namespace

std::string to_lf(const Listing& listing) {
  std::string text = listing.bodies.empty() ? "lazyfuse 1\n" : "lazyfuse 2\n";
  append_lines(text, listing, "");
  return text;
}

}  // namespace lazyfuse::ir
