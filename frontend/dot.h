// A plan as a picture, in Graphviz's language.
#pragma once

#include <span>
#include <string>

#include "ir/plan.h"

namespace lazyfuse::frontend {

// Each kernel is a box of ops, and what lies between the boxes is in memory. `scalars` are the
// values of Op::scalar.
std::string to_dot(const ir::Plan& plan, std::span<const ir::Bits> scalars);

}  // namespace lazyfuse::frontend
