// The process's and each thread's settings, and the environment variables behind them.
#include "frontend/settings.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/strip.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <utility>

#include "lazyfuse/error.h"
#include "lazyfuse/runtime.h"
#include "runtime/backend.h"
#include "runtime/cuda/gpu.h"

namespace lazyfuse {
namespace {

std::atomic<const runtime::Backend*> chosen_backend = nullptr;
thread_local std::optional<Device> scoped_device;
thread_local std::optional<bool> scoped_fusion;

// Empty if it is not set.
absl::string_view environment(const char* name) {
  return absl::NullSafeStringView(std::getenv(name));
}

[[noreturn]] void reject_setting(const char* name, const char* expected) {
  throw ArgumentError(
      absl::StrCat(name, " is \"", absl::CEscape(environment(name)), "\"; it must be ", expected));
}

Device first_usable_device() {
  if (!runtime::gpu_expected()) return Device::cpu();
  try {
    // Another process may have all its memory, or have it in exclusive mode.
    runtime::backend(Device::cuda()).start();
    return Device::cuda();
  } catch (const Error& error) {
    std::cerr << "lazyfuse: " << error.what() << "; using the CPU\n";
    return Device::cpu();
  }
}

Device device_from_environment() {
  absl::string_view text = environment("LAZYFUSE_DEVICE");
  if (text.empty()) return first_usable_device();
  if (text == "cpu") return Device::cpu();
  int index = 0;
  if (text != "cuda" &&
      !(absl::ConsumePrefix(&text, "cuda:") && absl::SimpleAtoi(text, &index) && index >= 0)) {
    reject_setting("LAZYFUSE_DEVICE", "cpu, cuda or cuda:N");
  }
  runtime::backend(Device::cuda(index));
  return Device::cuda(index);
}

bool is_on(const char* name, bool by_default = true) {
  const absl::string_view text = environment(name);
  if (!text.empty() && text != "0" && text != "1") reject_setting(name, "0 or 1");
  return text.empty() ? by_default : text == "1";
}

std::string cache_folder_from_environment() {
  if (!is_on("LAZYFUSE_CACHE")) return "";
  const auto path = [](const char* name) {
    return std::filesystem::path(std::string(environment(name)));
  };
  if (const auto chosen = path("LAZYFUSE_CACHE_DIR"); !chosen.empty()) {
    std::error_code ignored;  // The result is empty if the current folder is gone.
    return std::filesystem::absolute(chosen, ignored);
  }
  if (const auto caches = path("XDG_CACHE_HOME"); caches.is_absolute()) return caches / "lazyfuse";
  if (const auto home = path("HOME"); home.is_absolute()) return home / ".cache/lazyfuse";
  return "";
}

frontend::Switches switches_from_environment() {
  const std::string dump(environment("LAZYFUSE_DUMP"));
  return {.dump_folder = dump.empty() ? "" : std::filesystem::absolute(dump),
          .log = is_on("LAZYFUSE_LOG", false),
          .profile = is_on("LAZYFUSE_PROFILE", false)};
}

}  // namespace

int cuda_device_count() { return runtime::gpu_count(); }

Device default_device() {
  if (scoped_device) return *scoped_device;
  if (const runtime::Backend* chosen = chosen_backend) return chosen->allocator.device();
  static const Device initial = device_from_environment();
  return initial;
}

void set_default_device(Device device) { chosen_backend = &runtime::backend(device); }

DeviceScope::DeviceScope(Device device) {
  runtime::backend(device);
  outer_ = std::exchange(scoped_device, device);
}

DeviceScope::~DeviceScope() { scoped_device = outer_; }

namespace frontend {

const std::string& cache_folder() {
  static const std::string folder = cache_folder_from_environment();
  return folder;
}

const Switches& switches() {
  static const Switches switches = switches_from_environment();
  return switches;
}

bool cublaslt_enabled() {
  static const bool enabled = is_on("LAZYFUSE_CUBLASLT");
  return enabled;
}

bool fusion_enabled() {
  if (scoped_fusion) return *scoped_fusion;
  static const bool initial = is_on("LAZYFUSE_FUSE");
  return initial;
}

FusionScope::FusionScope(bool fuse) : outer_(std::exchange(scoped_fusion, fuse)) {}

FusionScope::~FusionScope() { scoped_fusion = outer_; }

}  // namespace frontend
}  // namespace lazyfuse
