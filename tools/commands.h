// The subcommands of `lazyfuse`. Each prints its result, and throws if it cannot do its job. A
// result of false means that it has found a difference.
#pragma once

#include <cstdint>
#include <string>

namespace lazyfuse::tools {

struct ExplainRequest {
  std::string file;
  std::string target;  // Empty for the default device.
  std::string format = "text";
  bool source_lines = false;
};
void explain(const ExplainRequest& request);

struct CheckRequest {
  std::string file;
  uint64_t seed = 0;
  double tolerance = -1;  // Negative for one that suits each output's dtypes.
};
bool check(const CheckRequest& request);

struct GoldenRequest {
  std::string folder;
  std::string target = "sm_90";
  bool update = false;
};
bool golden(const GoldenRequest& request);

void info();

}  // namespace lazyfuse::tools
