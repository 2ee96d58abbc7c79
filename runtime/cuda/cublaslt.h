// cuBLASLt on one GPU, opened at run time. That GPU's context must be current in every call.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "ir/plan/library_product.h"
#include "runtime/cuda/cublaslt_api.h"

namespace lazyfuse::runtime {

class Cublaslt {
 public:
  // The newest version that the driver can run, or null if none is installed.
  static std::unique_ptr<Cublaslt> open(int driver_version);
  explicit Cublaslt(const lt::Functions& functions) : lt_(functions) {}

  // Any thread may call these. The others need a start that has succeeded; one that fails may be
  // tried again.
  bool start();
  bool has_kernel_for(const ir::LibraryCall& call);
  // The words are an ir::LibraryCall.
  void multiply(std::span<const uint64_t> words, void* stream);

 private:
  using Owned = std::unique_ptr<void, lt::Destroy>;
  using Key = std::array<uint64_t, sizeof(ir::LibraryCall) / sizeof(uint64_t)>;
  struct Matrices;
  struct Operands;

  // All that a call needs but for the addresses.
  struct Recipe {
    Owned operation;
    Owned a;
    Owned b;
    Owned d;
    std::optional<lt::Choice> choice{};  // None if it has no kernel for the call.
  };

  const Recipe& recipe_for(ir::LibraryCall call);  // Needs the mutex.
  Recipe prepare(const ir::LibraryCall& call) const;
  Owned describe_operation(bool is_double, const Matrices& a, const Matrices& b) const;
  Owned describe(const Matrices& matrices, int64_t batch) const;
  Owned describe_preference(const Matrices& a, const Matrices& b, const Matrices& d) const;
  template <class T>
  void set(lt::SetAttribute setter, const Owned& object, int attribute, T value) const;
  void check(lt::Status status) const;

  lt::Functions lt_;
  lt::Object handle_ = nullptr;
  std::mutex mutex_;
  absl::flat_hash_map<Key, Recipe> recipes_;  // Making one can outlast a product.
};

}  // namespace lazyfuse::runtime
