// The forms in which a plan is shown. They are Report's, and the command's.
#pragma once

#include <string>

#include "frontend/inspect/explanation.h"

namespace lazyfuse::inspect {

std::string to_text(const Explanation& explanation, bool source_lines);

// What one kernel reads, computes and stores.
std::string to_text(const Explanation& explanation, const ir::Group& group, bool source_lines);

// Each kernel is a box of ops, and what lies between the boxes is in memory.
std::string to_dot(const Explanation& explanation);

// Runs Graphviz. Throws Error, saying why, if that is missing or fails.
std::string to_svg(const Explanation& explanation);

std::string to_html(const Explanation& explanation);

std::string to_llvm_ir(const ir::Kernel& kernel, const ir::Target& target);
std::string to_llvm_ir(const Explanation& explanation);

// The target must be a GPU.
std::string to_ptx(const ir::Kernel& kernel, const ir::Target& target);
std::string to_ptx(const Explanation& explanation);

}  // namespace lazyfuse::inspect
