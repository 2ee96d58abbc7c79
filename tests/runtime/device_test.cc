#include "lazyfuse/device.h"

#include <gtest/gtest.h>

#include "lazyfuse/error.h"

namespace lazyfuse {
namespace {

TEST(Devices, ANegativeIndexThrows) { EXPECT_THROW(Device::cuda(-1), ArgumentError); }

}  // namespace
}  // namespace lazyfuse
