#include "runtime/cpu/object_loader.h"

#include <dlfcn.h>
#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>

#include <atomic>
#include <memory>
#include <utility>

#include "ir/check.h"

namespace lazyfuse::runtime {
namespace {

namespace orc = llvm::orc;

void check(llvm::Error error) {
  if (error) ir::fail("cannot load a kernel: " + llvm::toString(std::move(error)));
}

template <class T>
T checked(llvm::Expected<T> result) {
  check(result.takeError());
  return std::move(*result);
}

// A search of this handle covers our own dependencies and nothing else. The host may have a SLEEF
// of its own, with other bits.
llvm::sys::DynamicLibrary this_library() {
  Dl_info info;
  ir::check(dladdr(reinterpret_cast<void*>(&this_library), &info) != 0, "dladdr failed");
  void* handle = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  ir::check(handle != nullptr, "the library cannot open itself");
  return llvm::sys::DynamicLibrary(handle);
}

struct Linker {
  orc::ExecutionSession session{checked(orc::SelfExecutorProcessControl::Create())};
  orc::ObjectLinkingLayer layer{session};
  llvm::sys::DynamicLibrary dependencies = this_library();
  std::atomic<int64_t> objects = 0;
};

}  // namespace

void* load_object(const std::string& object, const std::string& name) {
  static Linker linker;
  // Kernels may share a name, so each gets a symbol table to itself.
  orc::JITDylib& symbols = linker.session.createBareJITDylib(std::to_string(linker.objects++));
  symbols.addGenerator(
      std::make_unique<orc::DynamicLibrarySearchGenerator>(linker.dependencies, '\0'));
  check(linker.layer.add(symbols, llvm::MemoryBuffer::getMemBufferCopy(object, name)));
  return checked(linker.session.lookup({&symbols}, name)).getAddress().toPtr<void*>();
}

}  // namespace lazyfuse::runtime
