// A program's static destructors and stray threads may use tensors while it exits, so no static
// object of this library is ever destroyed, and none of LLVM's. The linker sends here every request
// to destroy one, and every call of atexit.

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker chooses the name.
extern "C" int __wrap___cxa_atexit(void (* /*destroy*/)(void*), void* /*object*/,
                                   void* /*library*/) {
  return 0;
}
