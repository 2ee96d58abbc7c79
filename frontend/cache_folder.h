// Where the environment puts the disk cache.
#pragma once

#include <string>

namespace lazyfuse::frontend {

// An absolute path, or empty if there is to be no cache.
const std::string& cache_folder();

}  // namespace lazyfuse::frontend
