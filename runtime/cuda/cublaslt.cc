#include "runtime/cuda/cublaslt.h"

#include <absl/strings/str_cat.h>
#include <dlfcn.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <optional>
#include <utility>

#include "ir/check.h"
#include "lazyfuse/error.h"

namespace lazyfuse::runtime {
namespace {

constexpr size_t kMostRecipes = 1024;

std::optional<lt::Functions> load(int major_version) {
  const std::string file = absl::StrCat("libcublasLt.so.", major_version);
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return std::nullopt;
  lt::Functions all{};
#define LAZYFUSE_RESOLVE(name)                                                       \
  all.name = reinterpret_cast<decltype(all.name)>(dlsym(library, "cublasLt" #name)); \
  if (all.name == nullptr) return std::nullopt
  LAZYFUSE_RESOLVE(Create);
  LAZYFUSE_RESOLVE(GetStatusString);
  LAZYFUSE_RESOLVE(MatmulDescCreate);
  LAZYFUSE_RESOLVE(MatmulDescSetAttribute);
  LAZYFUSE_RESOLVE(MatmulDescDestroy);
  LAZYFUSE_RESOLVE(MatrixLayoutCreate);
  LAZYFUSE_RESOLVE(MatrixLayoutSetAttribute);
  LAZYFUSE_RESOLVE(MatrixLayoutDestroy);
  LAZYFUSE_RESOLVE(MatmulPreferenceCreate);
  LAZYFUSE_RESOLVE(MatmulPreferenceSetAttribute);
  LAZYFUSE_RESOLVE(MatmulPreferenceDestroy);
  LAZYFUSE_RESOLVE(MatmulAlgoGetHeuristic);
  LAZYFUSE_RESOLVE(Matmul);
#undef LAZYFUSE_RESOLVE
  return all;
}

int data_type(DType dtype) {
  switch (dtype) {
    case float16: return lt::kFloat16;
    case bfloat16: return lt::kBfloat16;
    case float32: return lt::kFloat32;
    default: return lt::kFloat64;
  }
}

[[noreturn]] void give_up(const char* why) {
  throw DeviceError(
      absl::StrCat("cuBLASLt failed at a product: ", why, ". LAZYFUSE_CUBLASLT=0 turns it off"));
}

}  // namespace

// cuBLASLt's matrices lie by columns, so to it each of ours that lies by rows is its own transpose.
struct Cublaslt::Matrices {
  Matrices(uint64_t buffer, int64_t dtype_number, int64_t rows, int64_t columns,
           const ir::MatrixLayout& layout)
      : dtype(static_cast<DType>(dtype_number)),
        address(buffer + layout.offset * element_size(dtype)),
        by_rows(layout.column_step == 1),
        length(by_rows ? columns : rows),
        lines(by_rows ? rows : columns),
        line_step(by_rows ? layout.row_step : layout.column_step),
        batch_step(layout.batch_step) {}

  void* data() const { return std::bit_cast<void*>(address); }

  // No more than every buffer has, so that the allocator plays no part in the choice of a kernel.
  uint32_t alignment() const {
    const uint64_t steps = (line_step | batch_step) * element_size(dtype);
    return 1U << std::countr_zero(address | steps | ir::kArrayAlignment);
  }

  DType dtype;
  uint64_t address;
  bool by_rows;
  int64_t length;  // Of a line: a row or a column, whichever is contiguous.
  int64_t lines;
  int64_t line_step;
  int64_t batch_step;
};

// The transpose of the result is that of the right factor times that of the left one.
struct Cublaslt::Operands {
  explicit Operands(const ir::LibraryCall& call)
      : a(call.right_address, call.factor_dtype, call.product.inner, call.columns,
          call.product.right),
        b(call.left_address, call.factor_dtype, call.rows, call.product.inner, call.product.left),
        d(call.result_address, call.result_dtype, call.rows, call.columns,
          {0, call.rows * call.columns, call.columns, 1}) {}

  Matrices a;
  Matrices b;
  Matrices d;
};

std::unique_ptr<Cublaslt> Cublaslt::open(int driver_version) {
  for (const int major : {13, 12}) {
    if (driver_version < 1000 * major) continue;
    if (const auto functions = load(major)) return std::make_unique<Cublaslt>(*functions);
  }
  return nullptr;
}

bool Cublaslt::start() {
  const std::scoped_lock lock(mutex_);
  lt::Object created = nullptr;
  if (handle_ == nullptr && lt_.Create(&created) == 0) handle_ = created;
  return handle_ != nullptr;
}

void Cublaslt::check(lt::Status status) const {
  if (status == lt::kAllocationFailed) throw OutOfMemory("cuBLASLt ran out of memory");
  if (status != 0) give_up(lt_.GetStatusString(status));
}

template <class T>
void Cublaslt::set(lt::SetAttribute setter, const Owned& object, int attribute, T value) const {
  check(setter(object.get(), attribute, &value, sizeof value));
}

Cublaslt::Owned Cublaslt::describe_operation(bool is_double, const Matrices& a,
                                             const Matrices& b) const {
  lt::Object created = nullptr;
  check(lt_.MatmulDescCreate(&created, is_double ? lt::kComputeFloat64 : lt::kComputeFloat32,
                             is_double ? lt::kFloat64 : lt::kFloat32));
  Owned operation(created, lt_.MatmulDescDestroy);
  set<int32_t>(lt_.MatmulDescSetAttribute, operation, lt::kTransposeA, a.by_rows ? 0 : 1);
  set<int32_t>(lt_.MatmulDescSetAttribute, operation, lt::kTransposeB, b.by_rows ? 0 : 1);
  return operation;
}

Cublaslt::Owned Cublaslt::describe(const Matrices& matrices, int64_t batch) const {
  lt::Object created = nullptr;
  check(lt_.MatrixLayoutCreate(&created, data_type(matrices.dtype), matrices.length, matrices.lines,
                               matrices.line_step));
  Owned layout(created, lt_.MatrixLayoutDestroy);
  set(lt_.MatrixLayoutSetAttribute, layout, lt::kBatchCount, static_cast<int32_t>(batch));
  set(lt_.MatrixLayoutSetAttribute, layout, lt::kBatchStride, matrices.batch_step);
  return layout;
}

// Rules out every kernel that rounds its inputs or its partial sums.
Cublaslt::Owned Cublaslt::describe_preference(const Matrices& a, const Matrices& b,
                                              const Matrices& d) const {
  lt::Object created = nullptr;
  check(lt_.MatmulPreferenceCreate(&created));
  Owned preference(created, lt_.MatmulPreferenceDestroy);
  const lt::SetAttribute setter = lt_.MatmulPreferenceSetAttribute;
  set<uint64_t>(setter, preference, lt::kMostWorkspace, ir::kWorkspaceBytes);
  set(setter, preference, lt::kReductionSchemes, lt::kReduceInComputeType);
  set(setter, preference, lt::kImplementations, ~(lt::kInputsInTf32 | lt::kSumsInFloat16));
  int attribute = lt::kAlignmentOfA;
  for (const Matrices* matrices : {&a, &b, &d, &d}) {
    set(setter, preference, attribute++, matrices->alignment());
  }
  return preference;
}

// The library chooses by rules, and times nothing.
Cublaslt::Recipe Cublaslt::prepare(const ir::LibraryCall& call) const {
  const auto [a, b, d] = Operands(call);
  Recipe recipe{describe_operation(d.dtype == float64, a, b), describe(a, call.batch),
                describe(b, call.batch), describe(d, call.batch)};
  lt::Choice choice{};
  int found = 0;
  const lt::Status status = lt_.MatmulAlgoGetHeuristic(
      handle_, recipe.operation.get(), recipe.a.get(), recipe.b.get(), recipe.d.get(),
      recipe.d.get(), describe_preference(a, b, d).get(), 1, &choice, &found);
  if (status == lt::kAllocationFailed) check(status);  // Any other refusal would come again.
  if (status == 0 && found > 0 && choice.status == 0) recipe.choice = choice;
  return recipe;
}

// With its addresses reduced to their alignments, a call is the key of its recipe.
const Cublaslt::Recipe& Cublaslt::recipe_for(ir::LibraryCall call) {
  call.workspace_address = 0;
  for (uint64_t* address : {&call.left_address, &call.right_address, &call.result_address}) {
    *address %= ir::kArrayAlignment;
  }
  const auto key = std::bit_cast<Key>(call);
  if (const auto known = recipes_.find(key); known != recipes_.end()) return known->second;
  if (recipes_.size() == kMostRecipes) recipes_.clear();
  return recipes_.emplace(key, prepare(call)).first->second;
}

bool Cublaslt::has_kernel_for(const ir::LibraryCall& call) {
  const std::scoped_lock lock(mutex_);
  return recipe_for(call).choice.has_value();
}

void Cublaslt::multiply(std::span<const uint64_t> words, void* stream) {
  ir::LibraryCall call{};
  ir::check(words.size_bytes() == sizeof call, "a library's call has the wrong number of words");
  std::memcpy(&call, words.data(), sizeof call);
  const auto [a, b, d] = Operands(call);
  void* workspace = std::bit_cast<void*>(call.workspace_address);

  const std::scoped_lock lock(mutex_);
  const Recipe& recipe = recipe_for(call);
  if (!recipe.choice) give_up("it no longer has a kernel for it");
  const ir::Bits one = ir::from_integer(1, d.dtype == float64 ? float64 : float32);
  const ir::Bits zero = 0;
  check(lt_.Matmul(handle_, recipe.operation.get(), &one, a.data(), recipe.a.get(), b.data(),
                   recipe.b.get(), &zero, d.data(), recipe.d.get(), d.data(), recipe.d.get(),
                   &recipe.choice->algorithm, workspace, ir::kWorkspaceBytes, stream));
}

}  // namespace lazyfuse::runtime
