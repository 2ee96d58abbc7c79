#include "passes/fusion/cone.h"

namespace lazyfuse::passes {

int64_t total(const Cone& cone, int64_t Step::* cost) {
  int64_t sum = 0;
  for (const Step& step : cone) sum += step.*cost;
  return sum;
}

bool KernelCode::Size::fits(const CodeLimits& limits, int times) const {
  return work <= times * limits.work_in_kernel && guards <= times * limits.guards_in_kernel;
}

KernelCode::KernelCode(const Cone& root)
    : size_{total(root, &Step::work), total(root, &Step::guards)}, unshared_size_(size_) {
  steps_.reserve(root.size());
  for (const Step& step : root) steps_[step.key()] = {step.work, step.guards};
}

bool KernelCode::fits_with(const KernelCode& other, const CodeLimits& limits) const {
  if (steps_.size() < other.steps_.size()) return other.fits_with(*this, limits);
  // Roots in different passes of a reduction share nothing.
  constexpr int kMostSharing = 4;
  if (!(unshared_size_ + other.unshared_size_).fits(limits, kMostSharing)) return false;
  if ((size_ + other.size_).fits(limits)) return true;
  Size both = size_;
  for (const auto& [key, size] : other.steps_) {
    if (!steps_.contains(key)) both = both + size;
    if (!both.fits(limits)) return false;
  }
  return true;
}

void KernelCode::take(KernelCode other) {
  if (steps_.size() < other.steps_.size()) std::swap(*this, other);
  for (const auto& [key, size] : other.steps_) {
    if (steps_.try_emplace(key, size).second) size_ = size_ + size;
  }
  unshared_size_ = unshared_size_ + other.unshared_size_;
}

}  // namespace lazyfuse::passes
