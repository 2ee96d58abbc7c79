#include "lazyfuse/device.h"

#include <absl/strings/str_cat.h>

#include <ostream>

#include "lazyfuse/error.h"

namespace lazyfuse {

Device Device::cpu() { return {}; }

Device Device::cuda(int index) {
  if (index < 0) throw ArgumentError(absl::StrCat("Device::cuda: index ", index, " is negative"));
  Device device;
  device.cuda_ = true;
  device.index_ = index;
  return device;
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return out << (device.is_cuda() ? absl::StrCat("cuda:", device.index()) : "cpu");
}

}  // namespace lazyfuse
