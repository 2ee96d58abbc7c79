#include <iostream>

#include "frontend/explainer.h"
#include "frontend/inspect/forms.h"
#include "frontend/inspect/system.h"
#include "lazyfuse/error.h"
#include "tools/commands.h"

namespace lazyfuse::tools {
namespace {

std::string in_format(const inspect::Explanation& explanation, const ExplainRequest& request) {
  if (request.format == "text") return inspect::to_text(explanation, request.source_lines);
  if (request.format == "dot") return inspect::to_dot(explanation);
  if (request.format == "svg") return inspect::to_svg(explanation);
  if (request.format == "html") return inspect::to_html(explanation);
  if (request.format == "llvm") return inspect::to_llvm_ir(explanation);
  if (!explanation.target.is_gpu()) {
    throw ArgumentError("this plan is for the CPU; for PTX, add --target sm_90");
  }
  return inspect::to_ptx(explanation);
}

}  // namespace

void explain(const ExplainRequest& request) {
  const ir::Listing listing = ir::read_lf(inspect::read_file(request.file), request.file);
  std::cout << in_format(*frontend::explain_listing(listing, request.target), request);
}

}  // namespace lazyfuse::tools
