#pragma once

#include <gmock/gmock.h>

#include <cstdlib>
#include <utility>

#include "tests/runtime/cuda/fake_cuda.h"

namespace fake {

class Fixture : public ::testing::Test {
 protected:
  void SetUp() override {
    static bool is_first = true;
    ASSERT_TRUE(std::exchange(is_first, false)) << "Each test needs a process; use ctest.";
    setenv("LAZYFUSE_CACHE", "0", 1);
    setenv("LAZYFUSE_CUBLASLT", "0", 1);
    unsetenv("LAZYFUSE_DEVICE");
  }

  void TearDown() override {
    EXPECT_THAT(machine.complaints, ::testing::IsEmpty());
    EXPECT_TRUE(is_left_as_found());
  }

  Machine& machine = fake::machine();
};

}  // namespace fake
