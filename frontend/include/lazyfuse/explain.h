/// What an evaluation would launch.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

namespace lazyfuse {

class Tensor;

namespace detail {
struct Explanation;
}

struct KernelReport {
  std::string name;
  int64_t bytes_read;
  int64_t bytes_written;
};

struct ExplainOptions {
  /// "cpu", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90" or "sm_120", none of which needs a GPU.
  /// Empty means the tensors' device.
  std::string target{};
  /// Whether `text()` names your files and lines, as `dot()` and `html()` always do.
  bool source_lines = false;
};

/// A plan, in several forms. Each is made when it is asked for. A report keeps no tensor alive.
struct Report {
  std::vector<KernelReport> kernels;  ///< One for each launch, in order. A loop's step stands once.

  /// Each boundary between kernels with its cost, its reason and its remedy; then each kernel with
  /// its ops, its bytes, its launch and its estimated time. A large plan tells of repeats once.
  std::string text() const;
  /// The graph for Graphviz, with a box around each kernel.
  std::string dot() const;
  /// One page that needs no network, with each kernel's ops, source lines and code. It has the
  /// graph too if Graphviz's `dot` is on the PATH.
  std::string html() const;
  /// The optimised LLVM IR of each kernel.
  std::string llvm_ir() const;
  /// The PTX of each kernel. Throws ArgumentError if the plan is for the CPU.
  std::string ptx() const;

 private:
  friend Report explain(const std::vector<Tensor>& tensors, ExplainOptions options);
  const detail::Explanation& explanation() const;

  std::shared_ptr<const detail::Explanation> explanation_;
  bool source_lines_ = false;
};

/// Prints `report.text()`.
std::ostream& operator<<(std::ostream& out, const Report& report);

/// Plans the tensors together, as `eval` would, but evaluates nothing. They must share a device.
Report explain(const std::vector<Tensor>& tensors, ExplainOptions options = {});

}  // namespace lazyfuse
