// Links relocatable objects into this process, with LLVM's ORC.
#pragma once

#include <string>

namespace lazyfuse::runtime {

// The address of the function `name` in `object`, which stays loaded until the process ends. The
// object may call SLEEF, libm, libc and libgcc. Any thread may call this.
void* load_object(const std::string& object, const std::string& name);

}  // namespace lazyfuse::runtime
