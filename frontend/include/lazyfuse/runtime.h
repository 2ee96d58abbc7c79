/// Devices, memory and threads.
#pragma once

#include <cstdint>
#include <optional>

#include "lazyfuse/device.h"

namespace lazyfuse {

/// How many GPUs the driver sees: 0 without a driver. Never throws.
int cuda_device_count();

/// Where new tensors go: this thread's DeviceScope, else what set_default_device chose, else
/// LAZYFUSE_DEVICE (`cpu`, `cuda` or `cuda:N`), else the first GPU, else the CPU.
Device default_device();

/// Chooses the default device of the whole process. Throws DeviceError if it is missing.
void set_default_device(Device device);

/// Chooses this thread's default device while it lives. Scopes nest.
struct DeviceScope {
  /// Throws DeviceError if the device is missing.
  [[nodiscard]] explicit DeviceScope(Device device);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  std::optional<Device> outer_;
};

/// Waits until everything that this thread has evaluated is finished. Throws IndexError if an
/// index in it was out of range, and no read has said so yet; or one in a finished replay of work
/// that `eval_into` gave to your CUDA graph.
void synchronize();

/// Counts since the process began.
struct Stats {
  int64_t kernels_launched;
  int64_t kernels_compiled;  ///< Not those that were found in the disk cache.
  int64_t bytes_in_use;      ///< Held by tensors, in whole blocks of the allocator.
  int64_t peak_bytes;        ///< The most in use since reset_peak_bytes().
  int64_t bytes_cached;      ///< Freed, and kept for reuse.
};

/// The counts of one device, or their sums over all devices.
Stats stats(std::optional<Device> device = {});

/// Lowers each device's `peak_bytes` to its `bytes_in_use`.
void reset_peak_bytes();

/// Returns all cached memory to the system.
void empty_cache();

/// Caps a device's bytes in use plus its cached bytes; an allocation past that throws OutOfMemory.
/// INT64_MAX, the default, means no limit.
void set_memory_limit(Device device, int64_t bytes);

/// Sets how many threads a CPU kernel uses at most; the default is one for each core that the
/// process may run on. No result depends on it.
void set_num_threads(int count);

}  // namespace lazyfuse
