// An evaluation with loops runs several plans. One report tells of them all.
#pragma once

#include <string>

#include "frontend/inspect/explanation.h"

namespace lazyfuse::inspect {

// Puts `next` after the plans in `all`, as if they were one. Its kernels are labelled with `stage`.
void append_stage(Explanation& all, Explanation next, const std::string& stage);

}  // namespace lazyfuse::inspect
