// What the two pictures of a plan have in common, in Graphviz's language.
#pragma once

#include <string>

#include "frontend/inspect/explanation.h"

namespace lazyfuse::inspect::dot {

struct Colours {
  const char* fill;
  const char* line;
};
inline constexpr Colours kForward{"#dbeafe", "#3b82f6"};
inline constexpr Colours kBackward{"#ffedd5", "#f97316"};

// Any text as the value of an attribute, in quotes.
std::string label(const std::string& text);
std::string tooltip(const std::string& text);

std::string wrapped(const std::string& text);  // Into short lines.

// The box around a kernel, up to its nodes. The page finds it as "cluster-NUMBER", and takes a node
// named "box-NUMBER..." for a part of it.
std::string cluster_start(size_t kernel, const KernelFacts& facts);

std::string graph(const std::string& statements);

}  // namespace lazyfuse::inspect::dot
