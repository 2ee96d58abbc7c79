// Phrases that the forms of a report, the log and the profile share.
#pragma once

#include <absl/strings/string_view.h>

#include <string>
#include <vector>

#include "frontend/inspect/explanation.h"

namespace lazyfuse::inspect {

std::string counted(int64_t count, const std::string& noun);  // "1 kernel", "2 kernels"
std::string bytes_text(int64_t bytes);                        // "16.8 MB"
std::string seconds_text(double seconds);                     // "12.3 us"
std::string html_text(absl::string_view text);                // "a &lt; b"
std::string device_text(Device device);                       // "cuda:0"
std::string op_text(const ir::Value& value);                  // "reduce max"

// "add ×2, exp": those of the values that do work, or all if none does.
std::string ops_text(const ir::Graph& graph, const std::vector<ir::Id>& ids);

// "src/main.cc:12" and "main.cc:12", with "?" for each control character. Empty if it is unknown.
std::string long_text(const ir::SourceLine& source);
std::string short_text(const ir::SourceLine& source);

std::string target_name(const ir::Target& target);  // "sm_90", "the CPU"

const char* remedy(const Explanation& explanation, const Boundary& boundary);

// "about 180 us, bound by memory"
std::string estimate_text(const passes::Estimate& estimate, const ir::Target& target);

// "row over 19200 elements, in 37 blocks of 128 threads, with 512 B of shared memory"
std::string launch_text(const KernelFacts& facts, const ir::Target& target);

// "2 kernels for sm_90 move 346 kB. Without fusion, 21 kernels would move 2.9 MB."
std::string summary_text(const Explanation& explanation);

}  // namespace lazyfuse::inspect
