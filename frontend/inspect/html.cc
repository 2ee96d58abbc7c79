// Fills the blanks of page/page.html.
#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "frontend/inspect/forms.h"
#include "frontend/inspect/page/files.h"
#include "frontend/inspect/wording.h"
#include "lazyfuse/error.h"

namespace lazyfuse::inspect {
namespace {

using ir::Id;

std::string number_cell(int64_t number, const std::string& text) {
  return absl::StrFormat(R"(<td class="number" data-key="%d">%s</td>)", number, text);
}

std::string count_cell(int64_t count) {
  return number_cell(count, count == 0 ? "" : absl::StrCat(count));
}

std::string bar_cell(int64_t bytes, int64_t most) {
  const double share =
      100.0 * static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(most, 1));
  return absl::StrFormat(R"(<td class="number bar" data-key="%d" style="--share:%.0f%%">%s</td>)",
                         bytes, share, bytes_text(bytes));
}

std::string source_html(const ir::SourceLine& source) {
  return absl::StrFormat(R"(<span title="%s">%s</span>)", html_text(long_text(source)),
                         html_text(short_text(source)));
}

std::string name_html(const KernelFacts& facts) {
  if (facts.stage.empty()) return facts.name;
  return absl::StrCat(facts.name, R"(<br><span class="faint">)", html_text(facts.stage), "</span>");
}

std::string panel(const char* tag, const char* view, size_t number, const std::string& html) {
  return absl::StrFormat("<%s id=\"%s-%d\" hidden>%s</%s>\n", tag, view, number, html, tag);
}

std::string boundary_rows(const Explanation& explanation) {
  const ir::Graph& graph = explanation.plan.graph;
  const auto end_cell = [&](int kernel, Id id) {
    return absl::StrFormat(
        R"(<td>%s<br><span class="%s">%s</span> <span class="faint">in %d</span></td>)",
        source_html(explanation.sources[id]), graph[id].backward ? "backward" : "forward",
        op_text(graph[id]), kernel + 1);
  };
  const std::vector<Boundary>& boundaries = explanation.boundaries;
  std::string html;
  for (const Boundary& boundary : boundaries) {
    absl::StrAppendFormat(
        &html,
        R"(<tr data-kernel="%d" data-remedy="%s">%s<td>%%%d<br><span class="faint">%s</span></td>%s%s<td>%s)"
        R"(</td></tr>)"
        "\n",
        boundary.writer + 1, html_text(remedy(explanation, boundary)),
        bar_cell(boundary.bytes, boundaries.front().bytes), boundary.id,
        type_text(graph[boundary.id]), end_cell(boundary.writer, boundary.id),
        end_cell(boundary.reader, boundary.use), html_text(ir::describe(boundary.reason)));
  }
  return html;
}

std::string heading(const Explanation& explanation, size_t number, const KernelFacts& facts) {
  return absl::StrFormat(
      R"(<div class="heading" id="heading-%d" hidden><h2>Kernel %d: %s</h2>)"
      R"(<p class="faint">Shape: %s. It reads %s and writes %s. It takes %s.</p></div>)",
      number, number, facts.name, launch_text(facts, explanation.target),
      bytes_text(facts.bytes_read), bytes_text(facts.bytes_written),
      estimate_text(facts.estimate, explanation.target));
}

std::string ops_html(const Explanation& explanation, const ir::Group& group) {
  std::string html;
  const std::string text = to_text(explanation, group, false);
  auto id = group.values.begin();
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    line.remove_prefix(2);
    if (!absl::StartsWith(line, "%")) {
      absl::StrAppend(&html, html_text(line), "\n");
      continue;
    }
    absl::StrAppendFormat(&html,
                          R"(<span class="%s">%-64s</span>  <span class="faint">%s</span>)"
                          "\n",
                          explanation.plan.graph[*id].backward ? "backward" : "forward",
                          html_text(line), source_html(explanation.sources[*id]));
    ++id;
  }
  return html;
}

std::string lines_html(const Explanation& explanation, const ir::Group& group) {
  const ir::Graph& graph = explanation.plan.graph;
  absl::btree_map<ir::SourceLine, std::array<std::vector<Id>, 2>> lines;
  for (const Id id : group.values) {
    if (graph[id].op == ir::Op::literal) continue;  // Equal ones are shared among lines.
    lines[explanation.sources[id]][graph[id].backward ? 1 : 0].push_back(id);
  }
  std::string html = "<tr><th>Line</th><th>Forward</th><th>Backward</th></tr>";
  for (const auto& [source, ids] : lines) {
    absl::StrAppendFormat(
        &html, R"(<tr><td>%s</td><td class="forward">%s</td><td class="backward">%s</td></tr>)",
        source.file.empty() ? "unknown" : html_text(long_text(source)), ops_text(graph, ids[0]),
        ops_text(graph, ids[1]));
  }
  return html;
}

std::string code_panels(const ir::Kernel& kernel, const ir::Target& target, size_t number) {
  return absl::StrCat(
      panel("pre", "ir", number, html_text(ir::to_string(kernel))),
      panel("pre", "llvm", number, html_text(to_llvm_ir(kernel, target))),
      target.is_gpu() ? panel("pre", "ptx", number, html_text(to_ptx(kernel, target))) : "");
}

std::string graph_html(const Explanation& explanation) {
  try {
    const std::string svg = to_svg(explanation);
    return svg.substr(std::min(svg.find("<svg"), svg.size()));
  } catch (const Error& error) {
    return absl::StrCat("<p>Not shown, since ", html_text(error.what()), "</p>");
  }
}

}  // namespace

std::string to_html(const Explanation& explanation) {
  const std::vector<KernelFacts>& kernels = explanation.kernels;
  int64_t most_bytes = 0;
  for (const KernelFacts& facts : kernels) most_bytes = std::max(most_bytes, facts.bytes());

  std::string rows;
  std::string headings;
  std::string panels;
  absl::flat_hash_map<std::string, size_t> first_with_code;
  for (size_t number = 1; number <= kernels.size(); ++number) {
    const KernelFacts& facts = kernels[number - 1];
    const ir::Group& group = facts.group;
    const auto [first, is_new] =
        first_with_code.try_emplace(ir::to_string(facts.launch.kernel), number);
    absl::StrAppendFormat(
        &rows,
        R"(<tr data-kernel="%d" data-code="%d">%s<td>%s</td><td>%s</td>%s%s%s%s</tr>)"
        "\n",
        number, first->second, count_cell(number), name_html(facts), source_html(facts.source),
        count_cell(facts.forward_ops), count_cell(facts.backward_ops),
        bar_cell(facts.bytes(), most_bytes),
        number_cell(facts.unfused_bytes, bytes_text(facts.unfused_bytes)));
    headings += heading(explanation, number, facts);
    absl::StrAppend(&panels, panel("pre", "ops", number, ops_html(explanation, group)),
                    panel("table", "lines", number, lines_html(explanation, group)),
                    is_new ? code_panels(facts.launch.kernel, explanation.target, number) : "");
  }

  // In one pass, so that no text of the user's is taken for a blank.
  return absl::StrReplaceAll(lazyfuse_page_html, {{"{{css}}", lazyfuse_page_css},
                                                  {"{{js}}", lazyfuse_page_js},
                                                  {"{{summary}}", summary_text(explanation)},
                                                  {"{{boundaries}}", boundary_rows(explanation)},
                                                  {"{{kernels}}", rows},
                                                  {"{{headings}}", headings},
                                                  {"{{panels}}", panels},
                                                  {"{{graph}}", graph_html(explanation)}});
}

}  // namespace lazyfuse::inspect
