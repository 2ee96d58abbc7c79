#include "frontend/inspect/dot_parts.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include "frontend/inspect/wording.h"

namespace lazyfuse::inspect::dot {
namespace {

constexpr char kStyle[] = R"(  graph [fontname="Helvetica", fontsize=12, nodesep=0.2, ranksep=0.2];
  node [fontname="Helvetica", fontsize=11, shape=box, style="rounded,filled", height=0.25,
        width=0.5, margin="0.08,0.04"];
  edge [fontname="Helvetica", fontsize=9, color="#64748b", fontcolor="#475569", arrowsize=0.6];
)";
constexpr char kLegend[] = R"(  label=<<font color="#3b82f6">&#9632; forward</font> &nbsp;
    <font color="#f97316">&#9632; backward</font> &nbsp; <font color="#475569">&#9632; memory</font>
    &nbsp; <font color="#dc2626">&#9632; boundary</font>>;
)";

}  // namespace

// Graphviz reads both backslashes and HTML's entities.
std::string label(const std::string& text) {
  const std::string escaped =
      absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"&", "&amp;"}, {"\n", "\\n"}});
  return "\"" + escaped + "\"";
}

// Here it reads backslashes twice.
std::string tooltip(const std::string& text) {
  return label(absl::StrReplaceAll(text, {{"\\", "\\\\"}}));
}

std::string wrapped(const std::string& text) {
  constexpr size_t kWidth = 34;
  std::string result;
  size_t line_start = 0;
  for (const absl::string_view word : absl::StrSplit(text, ' ')) {
    const bool fits = result.size() - line_start + word.size() < kWidth || word.substr(0, 2) == "×";
    if (!result.empty()) result += fits ? ' ' : '\n';
    if (!fits) line_start = result.size();
    absl::StrAppend(&result, word);
  }
  return result;
}

std::string cluster_start(size_t kernel, const KernelFacts& facts) {
  return absl::StrFormat(R"(  subgraph cluster_%d {
    id="cluster-%d"; label="kernel %d: %s, %s%s"; tooltip="%s";
    labeljust=l; style="rounded,filled"; fillcolor="#f8fafc"; color="#94a3b8";
)",
                         kernel, kernel + 1, kernel + 1, ir::name(facts.group.kernel_shape),
                         bytes_text(facts.bytes()),
                         facts.stage.empty() ? "" : "\\l" + facts.stage + "\\l", facts.name);
}

std::string graph(const std::string& statements) {
  return absl::StrCat("digraph plan {\n", kStyle, statements, kLegend, "}\n");
}

}  // namespace lazyfuse::inspect::dot
