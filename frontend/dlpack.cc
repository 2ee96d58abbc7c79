// The exchange of tensors with other libraries, as DLManagedTensor.
#include <dlpack/dlpack.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <vector>

#include "frontend/borrowed.h"
#include "frontend/call.h"
#include "frontend/evaluate.h"
#include "lazyfuse/interop.h"
#include "runtime/turn.h"

namespace lazyfuse {

using namespace frontend;

namespace {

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

struct Export {
  std::shared_ptr<ir::Storage> storage;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  DLManagedTensor managed;
};

void delete_export(DLManagedTensor* managed) { delete static_cast<Export*>(managed->manager_ctx); }

struct Import {
  ~Import() {
    if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
  }
  DLManagedTensor* managed = nullptr;
};

}  // namespace

Tensor from_dlpack(DLManagedTensor* tensor, Here where) {
  const Call call("from_dlpack", where);
  call.require(tensor != nullptr, "the pointer is null");
  const DLTensor& given = tensor->dl_tensor;
  call.require(given.ndim == 0 || (given.ndim > 0 && given.shape != nullptr), "the tensor has ",
               given.ndim, " dims and no shape");
  const auto list = [&](const int64_t* values) {
    return Shape(std::span(values, values == nullptr ? 0 : given.ndim));
  };
  const detail::Pointer data{static_cast<const char*>(given.data) + given.byte_offset,
                             tensor->deleter != delete_export, dtype_of(call, given.dtype)};
  const auto owner = std::make_shared<Import>();
  Tensor blob = borrow(call, data, list(given.shape), device_of(call, given.device),
                       {.strides = list(given.strides), .owner = owner});
  owner->managed = tensor;
  return blob;
}

DLManagedTensor* to_dlpack(In x) {
  Call call("to_dlpack", x);
  call.take(x);
  const ir::NodeRef& node = node_of(*Access::tensor(x));
  evaluate({&node, 1});

  auto lent = std::make_unique<Export>();
  lent->storage = is_blob(*node) ? storage_of_blob(*node) : node->storage;
  lent->shape.assign(node->shape.begin(), node->shape.end());
  lent->strides = lent->shape;
  int64_t dense = 1;
  for (int dim = ir::rank(node->shape) - 1; dim >= 0; dense *= node->shape[dim--]) {
    lent->strides[dim] = is_blob(*node) && node->shape[dim] > 1 ? node->attributes[1 + dim] : dense;
  }
  runtime::Buffer& buffer = runtime::buffer_of(*lent->storage);
  runtime::Turn(runtime::backend(node->device)).follow(buffer.stream());
  buffer.exported = true;

  // Some consumers ignore byte_offset.
  const int64_t offset = is_blob(*node) ? node->attributes[0] * element_size(node->dtype) : 0;
  DLTensor& tensor = lent->managed.dl_tensor;
  tensor.data = std::bit_cast<void*>(buffer.address() + offset);
  tensor.device = {node->device.is_cuda() ? kDLCUDA : kDLCPU, node->device.index()};
  tensor.ndim = ir::rank(node->shape);
  tensor.dtype = describe(node->dtype);
  tensor.shape = lent->shape.data();
  tensor.strides = lent->strides.data();
  lent->managed.manager_ctx = lent.get();
  lent->managed.deleter = delete_export;
  return &lent.release()->managed;
}

}  // namespace lazyfuse
