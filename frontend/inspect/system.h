// Whole files, and other programs. Each function throws Error, saying why, if it fails.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lazyfuse::inspect {

std::string read_file(const std::filesystem::path& path);  // Of at most 64 MiB.
void write_file(const std::filesystem::path& path, const std::string& text);

// Runs a program from the PATH, without a shell, and gives what it printed for this input. It has
// failed if its exit status is above `highest_status`.
std::string run_program(std::vector<std::string> command, const std::string& input,
                        int highest_status = 0);

}  // namespace lazyfuse::inspect
