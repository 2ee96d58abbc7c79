// Random sequences of calls over blobs of any stride and alignment: ops, evaluations, reads, writes
// by the host and by eval_into, and handles that are held or dropped. A plain model follows each.
#pragma once

#include <cstdint>
#include <string>

namespace lazyfuse::testing {

// The calls up to the first that differs from the model, or nothing.
std::string fault_of_calls(uint64_t seed);

}  // namespace lazyfuse::testing
