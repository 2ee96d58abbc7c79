#!/usr/bin/env python3
"""Checks that each folder of the library includes only what it may.

usage: check_layers.py ROOT
"""

import re
import sys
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
DEPENDENCIES = {"absl": "absl/", "llvm": "llvm(-c)?/", "cuda": "cuda", "tbb": "(oneapi|tbb)/"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path: Path) -> str:
    return next((layer for layer in MAY_INCLUDE if path.is_relative_to(layer)), path.parts[0])


def owner_of(header: str, includer: Path, root: Path) -> str | None:
    """The layer or dependency that a header belongs to, or None for the system."""
    for folder in (includer.parent, root, root / "ir/include", root / "frontend/include"):
        if (folder / header).is_file():
            return layer_of((folder / header).resolve().relative_to(root))
    return next((name for name, start in DEPENDENCIES.items() if re.match(start, header)), None)


def violations(root: Path) -> Iterator[str]:
    files = {file for layer in MAY_INCLUDE for file in (root / layer).rglob("*")}
    for file in sorted(file for file in files if file.suffix in (".h", ".cc")):
        path = file.relative_to(root)
        layer = layer_of(path)
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
            include = INCLUDE.match(line)
            owner = owner_of(include[1], file, root) if include else None
            if owner is not None and owner not in MAY_INCLUDE[layer]:
                yield f"{path}:{number}: {layer} may not include {owner}"


if __name__ == "__main__":
    if len(sys.argv) != 2 or not Path(sys.argv[1], "ir").is_dir():
        sys.exit(__doc__)
    sys.exit("\n".join(violations(Path(sys.argv[1]).resolve())) or None)
