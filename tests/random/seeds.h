// How the random tests go through their seeds.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "tests/random/program.h"

namespace lazyfuse::testing {

uint64_t program_count();  // LAZYFUSE_TEST_PROGRAMS.
uint64_t first_seed();     // LAZYFUSE_TEST_SEED.

// The first failure that `check` reports or throws, or kInconclusive, or nothing. A program that
// fails is shrunk first, and `describe` may say more of what is left.
std::string shrunk_fault(const RandomProgram& program,
                         const std::function<void(const RandomProgram&)>& check,
                         std::string (*describe)(const RandomProgram&) = nullptr);

// A tenth of the seeds may be inconclusive.
void expect_no_faults(uint64_t first, uint64_t count,
                      const std::function<std::string(uint64_t seed)>& fault_of);

}  // namespace lazyfuse::testing
