#pragma once

#include <stdexcept>

namespace lazyfuse {

/// The base of everything that lazyfuse throws.
struct Error : std::runtime_error {
  using runtime_error::runtime_error;
};

/// A call was given shapes, dtypes, devices or options that it cannot take.
struct ArgumentError : Error {
  using Error::Error;
};

/// An index lies outside its dim.
struct IndexError : Error {
  using Error::Error;
};

/// The device, or the limit set for it, has no room for a tensor.
struct OutOfMemory : Error {
  using Error::Error;
};

/// A device is missing, or its driver reported a failure.
struct DeviceError : Error {
  using Error::Error;
};

}  // namespace lazyfuse
