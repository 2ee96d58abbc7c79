"""The layering check finds each kind of forbidden include, and passes the others."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

CHECK = Path(__file__).parents[2] / "scripts/check_layers.py"
HEADERS = ["ir/op.h", "ir/plan/plan.h", "passes/fuse.h", "frontend/include/lazyfuse/tensor.h"]
HEADERS += ["frontend/call.h", "frontend/eval/program.h", "frontend/interop/borrowed.h"]
CASES = [
    ("passes/a.cc", '"ir/op.h"', ""),
    ("runtime/a.cc", "<cuda.h>", ""),
    ("ir/include/lazyfuse/a.h", "<vector>", ""),
    ("ir/a.cc", '"passes/fuse.h"', "ir may not include passes"),
    ("codegen/a.cc", '"../passes/fuse.h"', "codegen may not include passes"),
    ("passes/a.cc", "<llvm/IR/Module.h>", "passes may not include llvm"),
    ("runtime/a.h", '"lazyfuse/tensor.h"', "runtime may not include frontend/include"),
    ("frontend/include/lazyfuse/a.h", "<absl/a.h>", "frontend/include may not include absl"),
    ("frontend/ops/a.cc", '"frontend/call.h"', ""),
    ("passes/a.cc", '"ir/plan/plan.h"', ""),
    ("ir/graph/a.h", '"ir/plan/plan.h"', "ir/graph/ may not include ir/plan/"),
    (
        "frontend/call.cc",
        '"frontend/interop/borrowed.h"',
        "frontend/call may not include frontend/interop/",
    ),
    (
        "frontend/inspect/a.cc",
        '"frontend/eval/program.h"',
        "frontend/inspect/ may not include frontend/eval/",
    ),
]


class Layers(unittest.TestCase):
    def test_cases(self):
        for file, header, complaint in CASES:
            with self.subTest(file=file, header=header), tempfile.TemporaryDirectory() as root:
                for path in [*HEADERS, file]:
                    Path(root, path).parent.mkdir(parents=True, exist_ok=True)
                    Path(root, path).write_text(f"#include {header}\n" if path == file else "")
                run = subprocess.run(
                    [sys.executable, CHECK, root], capture_output=True, text=True, check=False
                )
                self.assertEqual(run.stderr, complaint and f"{file}:1: {complaint}\n")
                self.assertEqual(run.returncode, 1 if complaint else 0)

    def test_a_crowded_folder(self):
        with tempfile.TemporaryDirectory() as root:
            Path(root, "ir").mkdir()
            for number in range(21):
                Path(root, f"ir/{number}.cc").touch()
            run = subprocess.run(
                [sys.executable, CHECK, root], capture_output=True, text=True, check=False
            )
            self.assertEqual(run.stderr, "ir holds 21 source files; split it\n")


if __name__ == "__main__":
    unittest.main()
