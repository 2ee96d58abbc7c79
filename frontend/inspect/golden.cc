#include "frontend/inspect/golden.h"

#include <absl/strings/str_replace.h>

#include "frontend/inspect/system.h"

namespace lazyfuse::inspect {

std::string diff_from_golden(const std::filesystem::path& file, const ir::Plan& plan) {
  const std::string text = ir::to_string(plan);
  // Git and editors may have changed the line ends, or added a byte-order mark.
  if (exists(file) &&
      absl::StrReplaceAll(read_file(file), {{"\r\n", "\n"}, {"\xef\xbb\xbf", ""}}) == text) {
    return "";
  }
  return run_program({"diff", "--unified", "--new-file", "--strip-trailing-cr", "--label", file,
                      "--label", "the plan now", "--", file, "-"},
                     text, 1);
}

void write_golden(const std::filesystem::path& file, const ir::Plan& plan) {
  write_file(file, ir::to_string(plan));
}

}  // namespace lazyfuse::inspect
