#include "tests/random/seeds.h"

#include <absl/strings/str_cat.h>
#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <iostream>

#include "tests/support/oracle.h"

namespace lazyfuse::testing {
namespace {

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

std::string fault_in(const std::function<void()>& check) {
  ::testing::TestPartResultArray failures;
  try {
    const ::testing::ScopedFakeTestPartResultReporter catcher(&failures);
    check();
  } catch (const std::exception& error) {
    return error.what();
  }
  for (int i = 0; i < failures.size(); ++i) {
    const std::string message = failures.GetTestPartResult(i).message();
    if (message.find(kInconclusive) == std::string::npos) return message;
  }
  return failures.size() == 0 ? "" : kInconclusive;
}

}  // namespace

uint64_t program_count() { return setting("LAZYFUSE_TEST_PROGRAMS", 320); }

uint64_t first_seed() { return setting("LAZYFUSE_TEST_SEED", 0); }

std::string shrunk_fault(const RandomProgram& program,
                         const std::function<void(const RandomProgram&)>& check,
                         std::string (*describe)(const RandomProgram&)) {
  const auto fault_of = [&](const RandomProgram& each) { return fault_in([&] { check(each); }); };
  const auto is_failure = [](const std::string& fault) {
    return !fault.empty() && fault != kInconclusive;
  };
  if (std::string fault = fault_of(program); !is_failure(fault)) return fault;

  const RandomProgram least =
      shrink(program, [&](const RandomProgram& each) { return is_failure(fault_of(each)); });
  std::string names;
  for (const RandomProgram::Step& step : least.steps) absl::StrAppend(&names, " ", step.op->name);
  return absl::StrCat("Shrunk to", names, " with ", least.gradients,
                      " gradients: ", fault_of(least), "\n",
                      describe != nullptr ? describe(least) : "");
}

void expect_no_faults(uint64_t first, uint64_t count,
                      const std::function<std::string(uint64_t seed)>& fault_of) {
  uint64_t inconclusive = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const std::string fault = fault_of(seed);
    if (fault == kInconclusive) {
      ++inconclusive;
    } else if (!fault.empty()) {
      ADD_FAILURE() << "Seed " << seed << ". " << fault;
    }
  }
  std::cout << count << " random programs from seed " << first << ", " << inconclusive
            << " inconclusive\n";
  EXPECT_LE(inconclusive, (count + 9) / 10);
}

}  // namespace lazyfuse::testing
