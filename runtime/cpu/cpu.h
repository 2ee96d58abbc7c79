// The CPU as a device. Its work is finished when each call returns.
#pragma once

#include <memory>

#include "runtime/backend.h"

namespace lazyfuse::runtime {

std::unique_ptr<Backend> open_cpu();

}  // namespace lazyfuse::runtime
