// Tests neither touch the user's disk cache nor depend on what it holds.
#include <cstdlib>

namespace {

// Ahead of the tests' globals, which may evaluate tensors.
[[gnu::constructor(101)]] void turn_disk_cache_off() {
  setenv("LAZYFUSE_CACHE", "0", /*overwrite=*/1);
}

}  // namespace
