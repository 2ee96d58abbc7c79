#!/usr/bin/env python3
"""Checks that each folder of the library includes only what it may, and holds few files.

usage: check_layers.py ROOT
"""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

# The first folder that holds a file decides. Any file may include the system's headers.
MAY_INCLUDE = {
    "ir/include": {"ir/include"},
    "frontend/include": {"ir/include", "frontend/include"},
    "ir": {"ir/include", "ir", "absl"},
    "passes": {"ir/include", "ir", "absl", "passes"},
    "codegen": {"ir/include", "ir", "absl", "codegen", "llvm"},
    "runtime": {"ir/include", "ir", "absl", "runtime", "llvm", "cuda", "tbb"},
    "frontend": {
        *("ir/include", "ir", "absl", "passes", "codegen", "runtime"),
        *("frontend/include", "frontend"),
    },
    "examples": {"ir/include", "frontend/include", "examples"},
    "tools": {
        *("ir/include", "ir", "absl", "runtime"),
        *("frontend/include", "frontend", "tools"),
    },
}
# The parts of each layer, lowest first. None may include a later one. A file is in the part that is
# the longest start of its path.
ORDER = [
    *("ir/", "ir/graph/", "ir/index/", "ir/record/", "ir/lf/", "ir/kernel/", "ir/plan/"),
    *("passes/", "passes/autodiff/", "passes/functions/", "passes/rewrites/", "passes/memory/"),
    *("passes/fusion/", "passes/pipeline"),
    *("codegen/compile", "codegen/llvm/", "codegen/parts/", "codegen/shapes/", "codegen/"),
    *("runtime/", "runtime/cpu/", "runtime/cuda/", "runtime/backend.cc", "runtime/turn.cc"),
    *("frontend/record", "frontend/settings", "frontend/planning", "frontend/inspect/"),
    *("frontend/eval/", "frontend/call", "frontend/recording", "frontend/ops/"),
    *("frontend/transforms/", "frontend/interop/", "frontend/files/", "frontend/"),
]
MOST_SOURCES = 20  # In one folder, besides headers.
DEPENDENCIES = {"absl": "absl/", "llvm": "llvm(-c)?/", "cuda": "cuda", "tbb": "(oneapi|tbb)/"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str:
    return next((layer for layer in MAY_INCLUDE if path.is_relative_to(layer)), path.parts[0])


def part_of(path: Path) -> str:
    return max((part for part in ORDER if str(path).startswith(part)), key=len, default="")


def find(header: str, includer: Path, root: Path) -> Path | None:
    """The path of one of our headers."""
    for folder in ((root / includer).parent, root, root / "ir/include", root / "frontend/include"):
        if (folder / header).is_file():
            return (folder / header).resolve().relative_to(root)
    return None


def complaint(header: str, includer: Path, root: Path) -> str | None:
    path = find(header, includer, root)
    dependencies = (name for name, start in DEPENDENCIES.items() if re.match(start, header))
    owner = layer_of(path) if path else next(dependencies, None)
    layer = layer_of(includer)
    if owner is not None and owner not in MAY_INCLUDE[layer]:
        return f"{layer} may not include {owner}"
    if path and owner == layer and part_of(path):
        lower, higher = part_of(includer), part_of(path)
        if ORDER.index(lower) < ORDER.index(higher):
            return f"{lower} may not include {higher}"
    return None


def violations(root: Path) -> Iterator[str]:
    files = {file.relative_to(root) for layer in MAY_INCLUDE for file in (root / layer).rglob("*")}
    for path in sorted(file for file in files if file.suffix in (".h", ".cc")):
        for number, line in enumerate((root / path).read_text(encoding="utf-8").splitlines(), 1):
            include = INCLUDE.match(line)
            if include and (found := complaint(include[1], path, root)):
                yield f"{path}:{number}: {found}"
    for folder, count in Counter(file.parent for file in files if file.suffix == ".cc").items():
        if count > MOST_SOURCES:
            yield f"{folder} holds {count} source files; split it"


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1], "ir").is_dir():
        sys.exit(__doc__)
    sys.exit("\n".join(violations(Path(sys.argv[1]).resolve())) or None)
