// Tests that would take too long for CI at their full size.
#pragma once

#include <cstdint>
#include <functional>

namespace lazyfuse::testing {

// Whether LAZYFUSE_TEST_LONG is set.
bool is_long_run();

// Takes so many steps in a long run, and otherwise a twentieth. After the first tenth, neither the
// heap nor the devices' memory, cache included, may grow by more than `bytes`.
void expect_bounded_memory(int steps, int64_t bytes, const std::function<void(int)>& step);

}  // namespace lazyfuse::testing
