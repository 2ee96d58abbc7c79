#include "ir/plan/library_product.h"

#include <array>
#include <bit>
#include <ranges>

namespace lazyfuse::ir {

LibraryCall library_call(const Value& matmul, DType factors) {
  LibraryCall call{};
  call.factor_dtype = static_cast<int64_t>(factors);
  call.result_dtype = static_cast<int64_t>(matmul.dtype);
  call.batch = matmul.shape[0];
  call.rows = matmul.shape[1];
  call.columns = matmul.shape[2];
  call.product = matmul.as<LibraryProduct>();
  return call;
}

Launch library_launch(const Plan& plan, const Group& group) {
  const Value& matmul = plan.graph[group.leader];
  const DType dtype = plan.graph[matmul.operands[0]].dtype;
  Launch launch;
  launch.kernel.name = kernel_name(plan, group);
  launch.kernel.calls_library = true;
  launch.kernel.arrays = {{Space::input, dtype},
                          {Space::input, dtype},
                          {Space::output, matmul.dtype},
                          {Space::exchange, uint8}};
  for (const Id id : {matmul.operands[0], matmul.operands[1], group.leader}) {
    launch.arguments.push_back({Argument::Kind::buffer, static_cast<uint64_t>(id)});
  }
  launch.arguments.push_back({Argument::Kind::scratch, kWorkspaceBytes});

  using Words = std::array<int64_t, sizeof(LibraryCall) / sizeof(int64_t)>;
  const auto words = std::bit_cast<Words>(library_call(matmul, dtype));
  for (const int64_t word : words | std::views::drop(launch.arguments.size())) {
    launch.kernel.parameters.push_back(int64);
    launch.arguments.push_back({.value = static_cast<uint64_t>(word)});
  }
  return launch;
}

}  // namespace lazyfuse::ir
