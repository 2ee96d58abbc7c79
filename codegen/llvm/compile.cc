// The one header of this folder whose functions the library exports.
#pragma GCC visibility push(default)
#include "codegen/compile.h"

#include "lazyfuse/error.h"
#pragma GCC visibility pop

#include <absl/functional/function_ref.h>
#include <absl/strings/str_cat.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/DiagnosticInfo.h>
#include <llvm/IR/DiagnosticPrinter.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/OptBisect.h>
#include <llvm/Linker/Linker.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/BuryPointer.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Support/PrettyStackTrace.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include <algorithm>
#include <map>
#include <mutex>

#include "codegen/llvm/emit.h"
#include "codegen/llvm/libdevice.h"
#include "codegen/llvm/ptxas_faults.h"
#include "ir/check.h"

namespace lazyfuse::codegen {
namespace {

// Kernel IR arrives vectorised and without redundancy, so a short pipeline is enough. It
// leaves out instcombine, which loses the sign of -0 in a select across a float cast.
constexpr const char* kPasses =
    "function(mem2reg,early-cse,instsimplify,simplifycfg,loop-mssa(licm))";

// libdevice's branches on the architecture are settled before its code is copied into each lane.
constexpr const char* kLibdevicePasses =
    "nvvm-reflect,function(simplifycfg),always-inline,globaldce";

// ---- Fatal errors

// The kernel verifier should leave LLVM nothing to give up on. If it gives up all the same, it ends
// the process as soon as its handler returns, so ours throws.
struct FatalError : Error {
  using Error::Error;
};

[[noreturn]] void throw_fatal_error(void* /*data*/, const char* reason, bool /*wants_report*/) {
  throw FatalError(absl::StrCat("internal error in lazyfuse: LLVM failed: ", reason));
}

// LLVM is built without exceptions, so one leaves its objects half changed. They are never touched
// again, not even to be destroyed.
template <class T>
void abandon_if_fatal(std::unique_ptr<T>& object, absl::FunctionRef<void()> work) {
  const void* open_frames = llvm::SavePrettyStackState();
  try {
    work();
  } catch (const FatalError&) {
    llvm::RestorePrettyStackState(open_frames);
    llvm::BuryPointer(std::move(object));
    throw;
  }
}

// ---- Target machines

struct MachineName {
  std::string triple;
  std::string processor;
  std::string features;

  auto operator<=>(const MachineName&) const = default;
};

// LLVM ends the process on a processor that it does not know, so only these get through. A GPU
// runs the PTX of any earlier generation, and we use nothing that came between or after them. But
// wgmma is in sm_90a, which only that generation runs.
MachineName machine_name(const ir::Kernel& kernel, const ir::Target& target) {
  if (target.is_gpu()) {
    const char* processor = target.sm >= 90 ? "sm_90" : target.sm >= 80 ? "sm_80" : "sm_75";
    if (ir::has_group_mma(kernel)) processor = "sm_90a";
    const bool has_many_parameters = ir::parameter_bytes(kernel) > ir::kFewParameterBytes;
    return {"nvptx64-nvidia-cuda", processor, has_many_parameters ? "+ptx81" : "+ptx80"};
  }
  const char* triple = "x86_64-unknown-linux-gnu";
  switch (target.vector_bytes) {
    case 16: return {triple, "x86-64", ""};
    case 32: return {triple, "x86-64-v3", ""};
    case 64: return {triple, "x86-64-v4", target.has_dot_products ? "+avx512bf16,+avx512vnni" : ""};
    default: ir::fail("unknown CPU vector width");
  }
}

// A target machine is slow to make, and serves one thread at a time.
class MachinePool {
 public:
  using Machine = std::shared_ptr<llvm::TargetMachine>;

  static MachinePool& instance() {
    static MachinePool pool;
    return pool;
  }

  // The machine comes back when the pointer dies.
  Machine borrow(const MachineName& name) {
    const std::scoped_lock lock(mutex_);
    std::vector<llvm::TargetMachine*>& idle = idle_[name];
    if (idle.empty()) idle.push_back(create(name));
    llvm::TargetMachine* machine = idle.back();
    idle.pop_back();
    return {machine, [this, &idle](llvm::TargetMachine* returned) {
              const std::scoped_lock relock(mutex_);
              idle.push_back(returned);
            }};
  }

 private:
  MachinePool() {
    llvm::install_fatal_error_handler(throw_fatal_error);
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
  }

  static llvm::TargetMachine* create(const MachineName& name) {
    const llvm::Triple triple(name.triple);
    std::string error;
    const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, error);
    ir::check(target != nullptr, error);
    // The default options never fuse a product into a sum.
    return target->createTargetMachine(triple, name.processor, name.features, {},
                                       llvm::Reloc::PIC_);
  }

  std::mutex mutex_;
  std::map<MachineName, std::vector<llvm::TargetMachine*>> idle_;
};

// ---- One kernel's way through LLVM

// NVPTX's straight-line strength reduction takes time that grows with the square of a kernel's
// indices, and they share their common parts already.
struct PassFilter : llvm::OptPassGate {
  bool isEnabled() const override { return true; }
  bool shouldRunPass(llvm::StringRef name, llvm::StringRef /*unit*/) const override {
    return name != "slsr";
  }
};

class Compilation {
 public:
  Compilation(const ir::Kernel& kernel, const ir::Target& target)
      : machine_(MachinePool::instance().borrow(machine_name(kernel, target))),
        module_(kernel.name, context_) {
    context_.setDiagnosticHandlerCallBack(record_error, &errors_);
    context_.setOptPassGate(pass_filter_);
    set_target(module_);
  }

  void emit_and_optimise(const ir::Kernel& kernel, const ir::Target& target) {
    emit(kernel, target, module_);
    if (calls_libdevice()) {
      link_libdevice(kernel.name);
      run_passes(kLibdevicePasses);
    }
    run_passes(kPasses);
  }

  std::string text() const {
    std::string text;
    llvm::raw_string_ostream(text) << module_;
    return text;
  }

  std::string code(llvm::CodeGenFileType type) {
    llvm::SmallString<0> code;
    llvm::raw_svector_ostream stream(code);
    auto passes = std::make_unique<llvm::legacy::PassManager>();
    ir::check(!machine_->addPassesToEmitFile(*passes, stream, nullptr, type), "LLVM emits no code");
    abandon_if_fatal(passes, [&] { passes->run(module_); });
    ir::check(errors_.empty(), errors_);
    return std::string(code);
  }

 private:
  // Without a handler, an error ends the process.
  static void record_error(const llvm::DiagnosticInfo* diagnostic, void* errors) {
    if (diagnostic->getSeverity() != llvm::DS_Error) return;
    llvm::raw_string_ostream stream(*static_cast<std::string*>(errors));
    llvm::DiagnosticPrinterRawOStream printer(stream);
    diagnostic->print(printer);
  }

  void set_target(llvm::Module& module) const {
    module.setTargetTriple(machine_->getTargetTriple());
    module.setDataLayout(machine_->createDataLayout());
  }

  bool calls_libdevice() const {
    return std::ranges::any_of(module_, [](const llvm::Function& function) {
      return function.getName().starts_with("__nv_");
    });
  }

  // Reads only the functions that the kernel reaches.
  void link_libdevice(const std::string& entry) {
    auto library = llvm::getLazyBitcodeModule({libdevice_bitcode(), "libdevice"}, context_);
    if (!library) ir::fail("libdevice is unreadable: " + llvm::toString(library.takeError()));
    set_target(**library);
    const bool failed =
        llvm::Linker::linkModules(module_, std::move(*library), llvm::Linker::LinkOnlyNeeded);
    ir::check(!failed, errors_);
    for (llvm::GlobalValue& global : module_.global_values()) {
      if (global.isDeclaration() || global.getName() == entry) continue;
      global.setLinkage(llvm::GlobalValue::InternalLinkage);
    }
  }

  void run_passes(const char* pipeline) {
    llvm::LoopAnalysisManager loops;
    llvm::FunctionAnalysisManager functions;
    llvm::CGSCCAnalysisManager call_graph;
    llvm::ModuleAnalysisManager modules;
    llvm::PassBuilder builder(machine_.get());
    builder.registerLoopAnalyses(loops);
    builder.registerFunctionAnalyses(functions);
    builder.registerCGSCCAnalyses(call_graph);
    builder.registerModuleAnalyses(modules);
    builder.crossRegisterProxies(loops, functions, call_graph, modules);

    llvm::ModulePassManager passes;
    if (llvm::Error error = builder.parsePassPipeline(passes, pipeline)) {
      ir::fail(llvm::toString(std::move(error)));
    }
    passes.run(module_, modules);
  }

  MachinePool::Machine machine_;
  std::string errors_;
  PassFilter pass_filter_;
  llvm::LLVMContext context_;
  llvm::Module module_;
};

std::string run_llvm(const ir::Kernel& kernel, const ir::Target& target,
                     absl::FunctionRef<std::string(Compilation&)> finish) {
  ir::verify(kernel, target);
  auto compilation = std::make_unique<Compilation>(kernel, target);
  std::string result;
  abandon_if_fatal(compilation, [&] {
    compilation->emit_and_optimise(kernel, target);
    result = finish(*compilation);
  });
  return result;
}

}  // namespace

ir::Target host_target() {
  ir::Target target{.shared_bytes = int64_t{256} << 10,  // A small part of a usual stack.
                    .burdensome_bytes = int64_t{128} << 20};
  if (__builtin_cpu_supports("x86-64-v3")) target.vector_bytes = 32;
  if (__builtin_cpu_supports("x86-64-v4")) target.vector_bytes = 64;
  target.has_dot_products =
      __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni");
  return target;
}

std::string compile(const ir::Kernel& kernel, const ir::Target& target) {
  using enum llvm::CodeGenFileType;
  return run_llvm(kernel, target, [&](Compilation& compilation) {
    return target.is_gpu() ? avoid_ptxas_faults(compilation.code(AssemblyFile))
                           : compilation.code(ObjectFile);
  });
}

std::string llvm_ir(const ir::Kernel& kernel, const ir::Target& target) {
  return run_llvm(kernel, target, [](Compilation& compilation) { return compilation.text(); });
}

}  // namespace lazyfuse::codegen
