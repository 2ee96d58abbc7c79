// Pins a plan in a file, for `lazyfuse golden` and for this project's own tests. The file holds
// the fusion alone: no launch geometry, scalar values or source lines.
#pragma once

#include <filesystem>
#include <string>

#include "ir/plan/plan.h"

namespace lazyfuse::inspect {

// Empty if the file holds this plan, and otherwise a unified diff from the file to the plan. A file
// that is missing counts as empty.
std::string diff_from_golden(const std::filesystem::path& file, const ir::Plan& plan);

void write_golden(const std::filesystem::path& file, const ir::Plan& plan);

}  // namespace lazyfuse::inspect
