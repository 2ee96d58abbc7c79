// What the oracle knows of scans and sorts. Each takes an op that has not been split.
#pragma once

#include <vector>

#include "ir/graph/graph.h"
#include "tests/support/range.h"

namespace lazyfuse::testing {

std::vector<Range> expected_scan(const ir::Operation& scan, const std::vector<Range>& terms);
std::vector<Range> expected_argsort(const ir::Operation& sort, const Shape& keys_shape,
                                    const std::vector<Range>& keys);

}  // namespace lazyfuse::testing
