// One GPU's primary context, which is created when it is first needed.
#pragma once

#include <atomic>
#include <mutex>
#include <string>

#include "runtime/cuda/driver.h"

namespace lazyfuse::runtime {

[[noreturn]] void refuse_gpu(int index, const std::string& why);
void refuse_if_lost(int index);

class Context {
 public:
  Context(int index, const Driver& driver);

  // Throws DeviceError once the host has reset it.
  CUcontext get();
  bool exists() const { return context_ != nullptr; }

  // Throws OutOfMemory or DeviceError, unless the call succeeded.
  void check(CUresult result, const char* call, const char* log = "") const;

  const int index;
  const Driver& driver;
  CUdevice device = 0;

 private:
  void create();

  std::mutex starting_;
  unsigned long long id_ = 0;  // A reset keeps the handle, but not this.
  std::atomic<CUcontext> context_ = nullptr;
};

// Makes a context current while it lives, and then puts the caller's back.
class Current {
 public:
  explicit Current(Context& gpu) : Current(gpu, gpu.get()) {}
  Current(const Context& gpu, CUcontext context);
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

// The same, for calls that may allocate or wait. In the thread's usual mode, those would invalidate
// any other thread's capture of a stream.
class Relaxed {
 public:
  explicit Relaxed(Context& gpu) : current_(gpu), driver_(gpu.driver) { exchange(); }
  Relaxed(const Relaxed&) = delete;
  Relaxed& operator=(const Relaxed&) = delete;
  ~Relaxed() { exchange(); }

 private:
  void exchange() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

  Current current_;
  const Driver& driver_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

}  // namespace lazyfuse::runtime
