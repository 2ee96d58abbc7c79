// LAZYFUSE_PROFILE: the time and the bytes of every launch, summed by kernel and source line, and
// printed when the process exits.
#pragma once

#include <cstdint>
#include <string>

#include "lazyfuse/device.h"

namespace lazyfuse::inspect {

// Where one launch of a plan adds its times. Any thread may use it.
class Timing {
 public:
  Timing(Device device, const std::string& kernel, const std::string& source, int64_t bytes,
         double estimate);

  void add(double seconds) const;

  struct Row;

 private:
  Row* row_;
  int64_t bytes_;
  double estimate_;  // In seconds.
};

}  // namespace lazyfuse::inspect
