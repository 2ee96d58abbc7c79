#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

// The path of a file in memory that holds these bytes, until the next call.
inline std::string file_of(const char* data, size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) < 0) std::abort();
  return "/proc/self/fd/" + std::to_string(file);
}
