// Plans all that an evaluation would run, loops included, and runs nothing.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "frontend/inspect/explanation.h"

namespace lazyfuse::frontend {

// `target` is a name for inspect::named_target, or empty for the device itself.
std::shared_ptr<const inspect::Explanation> explain_nodes(std::span<const ir::NodeRef> roots,
                                                          Device device, const std::string& target);

// Here the device is the default one. With loops, the plan knows no source lines.
std::shared_ptr<const inspect::Explanation> explain_listing(const ir::Listing& listing,
                                                            const std::string& target);

}  // namespace lazyfuse::frontend
