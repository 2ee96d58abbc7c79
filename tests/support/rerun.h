// For tests of what a process reads, or can do, only once.
#pragma once

#include <string>
#include <vector>

namespace lazyfuse::testing {

// Runs the current test again in a new process, with these NAME=VALUE in its environment, and fails
// if that does. It is true in that process, which goes on with the test, and false in this one.
bool is_rerun_with(const std::vector<std::string>& settings = {});

}  // namespace lazyfuse::testing
