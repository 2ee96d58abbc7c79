#include <algorithm>
#include <vector>

#include "runtime/cuda/cublaslt_api.h"
#include "tests/runtime/cuda/fake_cuda.h"

namespace {

using namespace lazyfuse::runtime::lt;

// Every object is a list of extents, which only a layout fills.
using Extents = std::vector<int64_t>;

Status create(Object* object, Extents extents = {}) {
  *object = new Extents(std::move(extents));
  return 0;
}

Status destroy(Object object) {
  delete static_cast<Extents*>(object);
  return 0;
}

}  // namespace

fake::Cublaslt& fake::cublaslt() {
  static Cublaslt library;
  return library;
}

extern "C" {

Status cublasLtCreate(Object* handle) {
  if (fake::cublaslt().handle_bytes > fake::machine().free()) return kAllocationFailed;
  *handle = &fake::cublaslt();
  return 0;
}

const char* cublasLtGetStatusString(Status) { return "status"; }

Status cublasLtMatmulDescCreate(Object* object, int, int) { return create(object); }
Status cublasLtMatmulDescSetAttribute(Object, int, const void*, size_t) { return 0; }
Status cublasLtMatmulDescDestroy(Object object) { return destroy(object); }

Status cublasLtMatrixLayoutCreate(Object* object, int, uint64_t rows, uint64_t columns, int64_t) {
  return create(object, {static_cast<int64_t>(rows), static_cast<int64_t>(columns)});
}
Status cublasLtMatrixLayoutSetAttribute(Object, int, const void*, size_t) { return 0; }
Status cublasLtMatrixLayoutDestroy(Object object) { return destroy(object); }

Status cublasLtMatmulPreferenceCreate(Object* object) { return create(object); }
Status cublasLtMatmulPreferenceSetAttribute(Object, int, const void*, size_t) { return 0; }
Status cublasLtMatmulPreferenceDestroy(Object object) { return destroy(object); }

Status cublasLtMatmulAlgoGetHeuristic(Object, Object, Object, Object, Object, Object result, Object,
                                      int, Choice* choice, int* found) {
  const bool refuses =
      std::ranges::count(*static_cast<Extents*>(result), fake::cublaslt().refused_extent) > 0;
  *choice = {};
  *found = refuses ? 0 : 1;
  return refuses ? fake::cublaslt().heuristic_status : 0;
}

Status cublasLtMatmul(Object, Object, const void*, const void*, Object, const void*, Object,
                      const void*, const void*, Object, void*, Object, const void*, void*, size_t,
                      void*) {
  ++fake::cublaslt().products;
  return 0;
}
}
