/// Lets a recorded function tell its own generators and optimisers from those outside it.
#pragma once

#include <cstdint>

namespace lazyfuse::detail {

/// Notes which recorded function an object was made in. A copy of an object from outside is not the
/// function's own, since a replay would not copy it again.
struct Birth {
  Birth() noexcept;
  Birth(const Birth& other) noexcept;
  Birth& operator=(const Birth& other) noexcept;
  ~Birth() = default;

  uint64_t scope;
};

}  // namespace lazyfuse::detail
