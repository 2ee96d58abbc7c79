// The exchange of tensors with other libraries, in both of DLPack's forms.
#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "frontend/call.h"
#include "frontend/eval/evaluate.h"
#include "frontend/interop/borrowed.h"
#include "frontend/interop/dlpack_versioned.h"
#include "lazyfuse/interop.h"
#include "runtime/turn.h"

namespace lazyfuse {

using namespace frontend;

namespace {

constexpr DLPackVersion kVersion{1, 0};
constexpr uint8_t kBoolCode = 6;  // kDLBool, which headers before DLPack 0.8 lack.

DLDataType describe(DType dtype) {
  uint8_t code = ir::is_signed(dtype) ? kDLInt : kDLUInt;
  if (ir::is_float(dtype)) code = dtype == bfloat16 ? kDLBfloat : kDLFloat;
  if (dtype == bool_) code = kBoolCode;
  return {code, static_cast<uint8_t>(8 * element_size(dtype)), 1};
}

DType dtype_of(const Call& call, DLDataType type) {
  for (int number = 0; number <= static_cast<int>(float64); ++number) {
    const DLDataType ours = describe(static_cast<DType>(number));
    if (ours.code == type.code && ours.bits == type.bits && type.lanes == 1) {
      return static_cast<DType>(number);
    }
  }
  call.fail("no dtype has DLPack's code ", +type.code, ", ", +type.bits, " bits and ", type.lanes,
            " lanes");
}

Device device_of(const Call& call, DLDevice device) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost: return Device::cpu();
    case kDLCUDA:
    case kDLCUDAManaged: return Device::cuda(device.device_id);
    default: call.fail("DLPack's device type ", +device.device_type, " is no CPU or CUDA GPU");
  }
}

template <class Managed>
struct Export {
  static void release(Managed* managed) { delete static_cast<Export*>(managed->manager_ctx); }

  std::shared_ptr<ir::Storage> storage;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  Managed managed;
};

template <class Managed>
struct Import {
  ~Import() {
    if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
  }
  Managed* managed = nullptr;
};

template <class Managed>
Tensor borrow_managed(const Call& call, Managed* tensor, bool writable) {
  const DLTensor& given = tensor->dl_tensor;
  call.require(given.ndim == 0 || (given.ndim > 0 && given.shape != nullptr), "the tensor has ",
               given.ndim, " dims and no shape");
  const auto list = [&](const int64_t* values) {
    return Shape(std::span(values, values == nullptr ? 0 : given.ndim));
  };
  const detail::Pointer data{static_cast<const char*>(given.data) + given.byte_offset, writable,
                             dtype_of(call, given.dtype)};
  const auto owner = std::make_shared<Import<Managed>>();
  Tensor blob = borrow(call, data, list(given.shape), device_of(call, given.device),
                       {.strides = list(given.strides), .owner = owner});
  owner->managed = tensor;
  return blob;
}

// PyTorch ends the process when it is lent such a tensor.
bool has_negative_strides(const ir::Node& node) {
  return is_blob(node) && std::ranges::any_of(node.as<ir::Strided>().strides,
                                              [](int64_t stride) { return stride < 0; });
}

template <class Managed>
Managed* lend(const char* op, const In& x) {
  Call call(op, x);
  refuse_in_function("lend a tensor", Access::where(x));
  ir::NodeRef node = call.take(x).node;  // Of a blob, this is a dense copy.
  if (const ir::NodeRef& given = node_of(*Access::tensor(x)); !has_negative_strides(*given))
    node = given;
  evaluate({&node, 1});
  require_good_indices(node);

  auto lent = std::make_unique<Export<Managed>>();
  lent->storage = is_blob(*node) ? storage_of_blob(*node) : node->storage;
  lent->shape.assign(node->shape.begin(), node->shape.end());
  lent->strides = lent->shape;
  int64_t dense = 1;
  const ir::Strided* blob = is_blob(*node) ? &node->as<ir::Strided>() : nullptr;
  for (int dim = ir::rank(node->shape) - 1; dim >= 0; dense *= node->shape[dim--]) {
    lent->strides[dim] = blob != nullptr && node->shape[dim] > 1 ? blob->strides[dim] : dense;
  }
  runtime::Buffer& buffer = runtime::buffer_of(*lent->storage);
  runtime::Turn(runtime::backend(node->device)).follow(buffer.stream());
  buffer.exported = true;

  // Some consumers ignore byte_offset.
  const int64_t offset = blob != nullptr ? blob->first * element_size(node->dtype) : 0;
  DLTensor& tensor = lent->managed.dl_tensor;
  tensor.data = std::bit_cast<void*>(buffer.address() + offset);
  tensor.device = {node->device.is_cuda() ? kDLCUDA : kDLCPU, node->device.index()};
  tensor.ndim = ir::rank(node->shape);
  tensor.dtype = describe(node->dtype);
  tensor.shape = lent->shape.data();
  tensor.strides = lent->strides.data();
  lent->managed.manager_ctx = lent.get();
  lent->managed.deleter = Export<Managed>::release;
  return &lent.release()->managed;
}

}  // namespace

Tensor from_dlpack(DLManagedTensor* tensor, Here where) {
  const Call call("from_dlpack", where);
  call.require(tensor != nullptr, "the pointer is null");
  // This form has no flags. Of our own tensors we know that they are read-only.
  return borrow_managed(call, tensor, tensor->deleter != Export<DLManagedTensor>::release);
}

Tensor detail::borrow(DLManagedTensorVersioned* tensor, Here where) {
  const Call call("from_dlpack", where);
  call.require(tensor != nullptr, "the pointer is null");
  call.require(tensor->version.major == kVersion.major, "the tensor is of DLPack ",
               tensor->version.major, ".", tensor->version.minor, ", and lazyfuse reads ",
               kVersion.major, ".x");
  return borrow_managed(call, tensor, (tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0);
}

DLManagedTensor* to_dlpack(In x) { return lend<DLManagedTensor>("to_dlpack", x); }

DLManagedTensorVersioned* to_dlpack_versioned(In x) {
  auto* lent = lend<DLManagedTensorVersioned>("to_dlpack_versioned", x);
  lent->version = kVersion;
  lent->flags = DLPACK_FLAG_BITMASK_READ_ONLY;
  return lent;
}

}  // namespace lazyfuse
