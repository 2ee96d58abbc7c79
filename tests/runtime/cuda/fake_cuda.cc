#include "tests/runtime/cuda/fake_cuda.h"

#include <sys/mman.h>

#include <charconv>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <mutex>
#include <source_location>
#include <string_view>
#include <utility>

struct CUctx_st {
  int gpu;
};

struct CUstream_st {
  std::string name;
  int gpu;
};

struct CUevent_st {
  CUstream recorded_on = nullptr;
};

struct CUfunc_st {
  int gpu;
  std::vector<int> parameter_bits;
  bool waits;  // For the kernel before it, and no load can overtake that.
  unsigned allowed_shared = 48 << 10;
};

struct CUmod_st {
  CUfunc_st entry;
};

struct CUgraphNode_st {
  CUfunction function;
  size_t position;
};

// It stands for an executable graph too.
struct CUgraph_st {
  std::vector<std::vector<uint64_t>> launches;
  size_t edges = 0;
};

struct CUuserObject_st {
  CUhostFn destroy;
  void* argument;
};

namespace {

using fake::machine;

std::array<CUctx_st, 2> primaries{{{0}, {1}}};
CUctx_st hosts_own{-1};
std::mutex calls;  // Kernels are loaded in parallel.
thread_local std::vector<CUcontext> contexts{&hosts_own};
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

std::vector<CUuserObject> retained_by_captures;

// An address holds its GPU above this bit, plus 1, so that no number is mistaken for one.
constexpr int kGpuShift = 44;

// Handles live as long as the process.
template <class T>
T* make(T object) {
  static auto* const all = new std::deque<T>;
  return &all->emplace_back(std::move(object));
}

int gpu() { return contexts.back()->gpu; }

void complain_unless(bool condition, const std::string& complaint) {
  if (!condition) machine().complaints.push_back(complaint);
}

template <class T>
CUresult answer(T* result, std::type_identity_t<T> value) {
  *result = value;
  return CUDA_SUCCESS;
}

// Does the work of a call that needs a context, unless the call is to fail.
CUresult attempt(auto work, std::source_location call = std::source_location::current()) {
  const std::scoped_lock lock(calls);
  complain_unless(gpu() >= 0, std::string("the host's context is used by ") + call.function_name());
  if (machine().failure == CUDA_SUCCESS || machine().calls_before_failure-- > 0) {
    work();
    return CUDA_SUCCESS;
  }
  machine().failed_call = call.function_name();
  return machine().fails_once ? std::exchange(machine().failure, CUDA_SUCCESS) : machine().failure;
}

void require_relaxed() {
  complain_unless(capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED, "a capture could be invalidated");
}

// Null for a plain number.
char* bytes_at(CUdeviceptr address, size_t count) {
  const auto owner = static_cast<int64_t>(address >> kGpuShift) - 1;
  if (owner != 0 && owner != 1) return nullptr;
  const auto next = machine().blocks.upper_bound(address);
  const auto block = next == machine().blocks.begin() ? machine().blocks.end() : std::prev(next);
  const bool is_inside =
      block != machine().blocks.end() && address + count <= block->first + block->second.size;
  complain_unless(is_inside, "an address is in no block");
  return is_inside ? block->second.data + (address - block->first) : nullptr;
}

char* own_bytes_at(CUdeviceptr address, size_t count) {
  char* bytes = bytes_at(address, count);
  complain_unless(bytes == nullptr || std::cmp_equal(address >> kGpuShift, gpu() + 1),
                  "an address is of the other GPU");
  return bytes;
}

void copy(void* to, const void* from, size_t count) {
  if (to != nullptr && from != nullptr) std::memmove(to, from, count);
}

std::string name_of(CUstream stream) {
  if (stream == CU_STREAM_LEGACY) {
    complain_unless(!machine().captured_blocks, "the default stream invalidates a capture");
    return "default";
  }
  complain_unless(stream->gpu == gpu(), "a stream is of the other GPU");
  return stream->name;
}

void note(CUstream stream, const std::string& order) {
  machine().orders.push_back(name_of(stream) + ": " + order);
}

// The widths of a PTX entry's plain parameters. A table has none.
std::vector<int> parameter_bits(std::string_view ptx) {
  ptx = ptx.substr(0, ptx.find('{', ptx.find(".entry")));
  ptx.remove_prefix(ptx.find(".entry"));
  std::vector<int> bits;
  for (size_t at = 0; (at = ptx.find(".param .", at)) != std::string_view::npos; ++at) {
    int width = 0;
    std::from_chars(&ptx[at + 9], ptx.end(), width);
    if (width != 0) bits.push_back(width);
  }
  return bits;
}

// Its blocks, threads, shared bytes and arguments.
std::vector<uint64_t> describe(CUfunction function, unsigned blocks, unsigned threads,
                               unsigned shared, void** arguments) {
  complain_unless(function->gpu == gpu(), "a kernel is of the other GPU");
  complain_unless(shared <= function->allowed_shared, "a kernel has too much shared memory");
  std::vector<uint64_t> words{blocks, threads, shared};
  for (const int bits : function->parameter_bits) {
    std::memcpy(&words.emplace_back(), *arguments++, bits / 8);
  }
  return words;
}

std::vector<uint64_t> describe(const CUDA_KERNEL_NODE_PARAMS& launch) {
  return describe(launch.func, launch.gridDimX, launch.blockDimX, launch.sharedMemBytes,
                  launch.kernelParams);
}

void run(const std::vector<uint64_t>& launch, CUstream stream) {
  name_of(stream);
  ++machine().launches.at(gpu());
  machine().launched = launch;
  if (machine().on_launch) machine().on_launch();
  for (size_t i = 3; i < launch.size(); ++i) own_bytes_at(launch[i], 1);
}

CUgraph as_graph(CUgraphExec executable) { return reinterpret_cast<CUgraph>(executable); }

fake::Machine* new_machine() {
  auto* machine = new fake::Machine;
  const char* name = std::getenv("FAKE_CUDA_GPU");
  for (const lazyfuse::ir::NamedGpu& gpu : lazyfuse::ir::kNamedGpus) {
    if (name == nullptr || gpu.name != name) continue;
    machine->target = gpu.target;
    machine->memory = size_t{80} << 30;
  }
  return machine;
}

CUmodule load(std::string_view ptx) {
  if (const char* folder = std::getenv("FAKE_CUDA_PTX")) {
    std::ofstream(std::string(folder) + "/" + std::to_string(std::hash<std::string_view>()(ptx)) +
                  ".ptx")
        << ptx;
  }
  const bool waits = ptx.find("griddepcontrol.wait") < ptx.find("ld.global") &&
                     ptx.find("ld.global.nc") == std::string_view::npos;
  return make(CUmod_st{{gpu(), parameter_bits(ptx), waits}});
}

void start_early(CUfunction function) {
  complain_unless(function->waits, "a kernel that does not wait starts early");
  complain_unless(machine().version >= 12030, "the driver is too old for an early start");
  ++machine().early_starts;
}

void connect(CUgraph graph, CUgraphNode before, CUgraphNode node) {
  complain_unless(before->position + 1 == node->position, "an edge skips a kernel");
  ++graph->edges;
}

}  // namespace

fake::Machine& fake::machine() {
  static auto* const machine = new_machine();
  return *machine;
}

fake::Block::Block(size_t bytes)
    : size(bytes),
      data(static_cast<char*>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {}

fake::Block::~Block() { munmap(data, size); }

size_t fake::Machine::allocated() const {
  size_t bytes = 0;
  for (const auto& [address, block] : blocks) bytes += block.size;
  return bytes;
}

CUstream fake::new_stream(const std::string& name, int gpu) { return make(CUstream_st{name, gpu}); }

void fake::destroy_captures() {
  for (CUuserObject object : std::exchange(retained_by_captures, {})) {
    object->destroy(object->argument);
  }
}

bool fake::is_left_as_found() {
  return contexts.size() == 1 && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the others are NVIDIA's.
extern "C" {

// ---- Devices and contexts

CUresult cuInit(unsigned) { return machine().init_result; }
CUresult cuDriverGetVersion(int* version) { return answer(version, machine().version); }
CUresult cuGetErrorName(CUresult, const char** text) { return answer(text, "NAME"); }
CUresult cuGetErrorString(CUresult, const char** text) { return answer(text, "meaning"); }
CUresult cuDeviceGetCount(int* count) { return answer(count, machine().gpus); }
CUresult cuDeviceGet(CUdevice* device, int index) { return answer(device, index); }
CUresult cuDeviceGetName(char* name, int, CUdevice) { return answer(name, '\0'); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return answer(bytes, machine().memory); }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  const lazyfuse::ir::Target& target = machine().target;
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return answer(value, target.sm / 10);
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return answer(value, target.sm % 10);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return answer(value, target.shared_bytes);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return answer(value, target.multiprocessors);
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
      return answer(value, target.resident_threads);
    case CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO:
      return answer(value, target.float64_slowdown);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (machine().retain_result != CUDA_SUCCESS) return machine().retain_result;
  ++machine().retained.at(device);
  return answer(context, &primaries.at(device));
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  return answer(id, 1 + context->gpu + primaries.size() * machine().resets);
}

CUresult cuCtxGetCurrent(CUcontext* context) { return answer(context, contexts.back()); }
CUresult cuCtxGetDevice(CUdevice* device) { return answer(device, gpu()); }

CUresult cuCtxPushCurrent(CUcontext context) {
  contexts.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext*) {
  contexts.pop_back();
  return CUDA_SUCCESS;
}

// ---- Memory

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return attempt([&] {
    *free = machine().free();
    *total = machine().memory;
  });
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  static CUdeviceptr used = 0;
  if (bytes > machine().free() && !machine().pages) return CUDA_ERROR_OUT_OF_MEMORY;
  return attempt([&] {
    require_relaxed();
    *address = (static_cast<CUdeviceptr>(gpu() + 1) << kGpuShift) + used;
    used += (bytes / 256 + 2) * 256;
    machine().blocks.emplace(*address, bytes);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return attempt([&] {
    require_relaxed();
    own_bytes_at(address, 1);
    machine().blocks.erase(address);
  });
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute, CUdeviceptr address) {
  return answer(static_cast<CUdeviceptr*>(value), address);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return attempt([&] {
    copy(own_bytes_at(address, count), std::string(count, static_cast<char>(value)).data(), count);
    note(stream, "clear");
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t count) {
  return attempt([&] { copy(own_bytes_at(to, count), from, count); });
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t count) {
  return attempt([&] { copy(to, own_bytes_at(from, count), count); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t count, CUstream) {
  return attempt([&] { copy(own_bytes_at(to, count), from, count); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t count, CUstream) {
  return attempt([&] { copy(to, own_bytes_at(from, count), count); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t count, CUstream stream) {
  return attempt([&] {
    copy(own_bytes_at(to, count), own_bytes_at(from, count), count);
    note(stream, "copy");
  });
}

// ---- Kernels

CUresult cuLibraryLoadData(CUlibrary* library, const void* ptx, CUjit_option*, void** values,
                           unsigned, CUlibraryOption*, void**, unsigned) {
  if (machine().module_bytes > machine().free()) return CUDA_ERROR_OUT_OF_MEMORY;
  if (machine().version < 12010 &&
      std::strstr(static_cast<const char*>(ptx), ".version 8.1") != nullptr) {
    return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  }
  const CUresult result =
      attempt([&] { *library = reinterpret_cast<CUlibrary>(load(static_cast<const char*>(ptx))); });
  if (result == CUDA_ERROR_INVALID_PTX) std::memcpy(values[0], "the log", 8);
  return result;
}

CUresult cuLibraryGetModule(CUmodule* module, CUlibrary library) {
  return attempt([&] { *module = reinterpret_cast<CUmodule>(library); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char*) {
  return attempt([&] { *function = &module->entry; });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute, int bytes) {
  return attempt([&] { function->allowed_shared = bytes; });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* launch, CUfunction function, void** arguments,
                          void**) {
  return attempt([&] {
    if (launch->numAttrs > 0) start_early(function);
    run(describe(function, launch->gridDimX, launch->blockDimX, launch->sharedMemBytes, arguments),
        launch->hStream);
  });
}

// These are the limits that the driver's manual gives.
CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType, cuuint32_t rank,
                                void* address, const cuuint64_t* extents, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t*, CUtensorMapInterleave,
                                CUtensorMapSwizzle, CUtensorMapL2promotion,
                                CUtensorMapFloatOOBfill) {
  bool fits =
      reinterpret_cast<uintptr_t>(map) % 64 == 0 && reinterpret_cast<uintptr_t>(address) % 16 == 0;
  for (cuuint32_t dim = 0; dim < rank; ++dim) {
    fits &= extents[dim] - 1 <= UINT32_MAX && box[dim] - 1 < 256;
    if (dim > 0) fits &= strides[dim - 1] % 16 == 0 && strides[dim - 1] >> 40 == 0;
  }
  return fits ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

// ---- Graphs

CUresult cuGraphCreate(CUgraph* graph, unsigned) {
  return attempt([&] { *graph = new CUgraph_st; });
}

CUresult cuGraphDestroy(CUgraph graph) {
  delete graph;
  return CUDA_SUCCESS;
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* launch) {
  return attempt([&] {
    *node = make(CUgraphNode_st{launch->func, graph->launches.size()});
    if (count > 0) connect(graph, *before, *node);
    graph->launches.push_back(describe(*launch));
  });
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode* before,
                                   const CUgraphNode* node, const CUgraphEdgeData* edge, size_t) {
  return attempt([&] {
    connect(graph, *before, *node);
    if (edge->type == CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC) start_early((*node)->function);
  });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
  if (machine().graph_bytes > machine().free()) return CUDA_ERROR_OUT_OF_MEMORY;
  return attempt([&] {
    require_relaxed();
    complain_unless(graph->edges + 1 == graph->launches.size(),
                    "a kernel of a graph does not wait for the one before it");
    *executable = reinterpret_cast<CUgraphExec>(new CUgraph_st(*graph));
    ++machine().graphs;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  --machine().graphs;
  return cuGraphDestroy(as_graph(executable));
}

CUresult cuGraphUpload(CUgraphExec, CUstream stream) {
  return attempt([&] { name_of(stream); });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  return attempt([&] {
    complain_unless(launch->func == node->function, "a node gets another kernel");
    as_graph(executable)->launches.at(node->position) = describe(*launch);
    ++machine().graph_changes;
  });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return attempt([&] {
    complain_unless(stream != machine().captured, "a graph is launched into a capture");
    ++machine().graph_launches;
    for (const std::vector<uint64_t>& launch : as_graph(executable)->launches) run(launch, stream);
  });
}

CUresult cuUserObjectCreate(CUuserObject* object, void* argument, CUhostFn destroy, unsigned,
                            unsigned) {
  return attempt([&] { *object = make(CUuserObject_st{destroy, argument}); });
}

CUresult cuGraphRetainUserObject(CUgraph, CUuserObject object, unsigned, unsigned) {
  return attempt([&] { retained_by_captures.push_back(object); });
}

// ---- Streams and events

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return answer(mode, std::exchange(capture_mode, *mode));
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return answer(context, &primaries.at(stream == CU_STREAM_LEGACY ? gpu() : stream->gpu));
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  if (stream == CU_STREAM_LEGACY && machine().captured_blocks)
    return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  const bool is_captured = stream == machine().captured;
  return answer(status,
                is_captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status,
                                   cuuint64_t* number, CUgraph*, const CUgraphNode**, size_t*) {
  *number = machine().captures;
  return cuStreamIsCapturing(stream, status);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  return attempt([&] { *stream = fake::new_stream("aside", gpu()); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return attempt([&] {
    complain_unless(stream != machine().captured, "the host waits for a captured stream");
    name_of(stream);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  return attempt([&] {
    complain_unless(stream != machine().captured, "a capture waits for work outside it");
    note(stream, "follow " + name_of(event->recorded_on));
  });
}

CUresult cuEventCreate(CUevent* event, unsigned) {
  return attempt([&] {
    *event = make(CUevent_st{});
    ++machine().events;
  });
}

CUresult cuEventDestroy(CUevent) { return answer(&machine().events, machine().events - 1); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return attempt([&] {
    complain_unless(stream != machine().captured, "an event is captured");
    event->recorded_on = stream;
  });
}

CUresult cuEventQuery(CUevent) {
  return machine().busy ? CUDA_ERROR_NOT_READY : attempt(require_relaxed);
}

CUresult cuEventSynchronize(CUevent event) {
  return attempt([&] {
    machine().busy = false;
    CUstream stream = event->recorded_on;  // It is not touched, so it may block a capture.
    if (stream == nullptr) return;
    machine().orders.push_back((stream == CU_STREAM_LEGACY ? "default" : name_of(stream)) +
                               ": finish");
  });
}

// lazyfuse calls the version that old drivers have.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* milliseconds, CUevent, CUevent) {
  return answer(milliseconds, 1);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
