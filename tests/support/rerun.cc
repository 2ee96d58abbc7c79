#include "tests/support/rerun.h"

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "frontend/inspect/system.h"
#include "lazyfuse/error.h"

namespace lazyfuse::testing {

bool is_rerun_with(const std::vector<std::string>& settings) {
  if (std::getenv("LAZYFUSE_TEST_RERUN") != nullptr) return true;
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  std::vector<std::string> command{"env", "--unset=GTEST_TOTAL_SHARDS", "--unset=GTEST_SHARD_INDEX",
                                   "LAZYFUSE_TEST_RERUN=1"};
  command.insert(command.end(), settings.begin(), settings.end());
  command.push_back(std::filesystem::read_symlink("/proc/self/exe"));
  command.emplace_back("--gtest_brief=1");
  command.push_back(absl::StrCat("--gtest_filter=", test.test_suite_name(), ".", test.name()));
  try {
    const std::string printed = inspect::run_program(command, "", /*highest_status=*/1);
    std::cout << printed.substr(0, printed.find("[======"));
    EXPECT_TRUE(printed.find("[  PASSED  ] 1 test") != std::string::npos)
        << "It failed in a new process";
  } catch (const Error& error) {
    constexpr size_t kLastBytes = 4000;  // A log may come before them.
    const std::string text = error.what();
    ADD_FAILURE() << "Its new process died: "
                  << text.substr(text.size() - std::min(text.size(), kLastBytes));
  }
  return false;
}

}  // namespace lazyfuse::testing
