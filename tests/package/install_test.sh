#!/usr/bin/env bash
# An installed prefix alone builds and runs a program, and its library exports only lazyfuse.
# usage: install_test.sh BUILD_FOLDER COMPILER
set -euo pipefail
prefix=$(mktemp -d)
trap 'rm -rf "$prefix"' EXIT

cmake --install "$1" --prefix "$prefix" >/dev/null
diff <(ls "$prefix") <(printf 'include\nlib\n')

"$2" -std=c++20 -Wall -Wextra -Werror "$(dirname "$0")/../../examples/quickstart.cc" \
  -I "$prefix/include" -L "$prefix/lib" -llazyfuse -Wl,-rpath,"$prefix/lib" -o "$prefix/program"
"$prefix/program" | tee /dev/stderr | grep -Ex '1 kernel, loss 0\.[0-9]+' >/dev/null

nm --dynamic --defined-only --just-symbols "$prefix/lib/liblazyfuse.so" >"$prefix/symbols"
if grep -v 8lazyfuse "$prefix/symbols" || grep -E '[0-9]llvm[0-9]|^LLVM' "$prefix/symbols"; then
  echo "The library must not export the symbols above" >&2
  exit 1
fi
