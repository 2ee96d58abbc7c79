"""Compiles the examples and the benchmark at their real sizes for one GPU, and assembles a sample.

They run on the fake driver, which computes nothing.

usage: every_gpu_test.py TARGET DRIVER_FOLDER PTXAS BENCH GPT2 TRAIN_CNN [EXAMPLE...]
"""

import json
import math
import os
import re
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

TARGET, DRIVER, PTXAS, BENCH, GPT2, TRAIN_CNN, *EXAMPLES = sys.argv[1:]
del sys.argv[1:]
# These get the PTX of an earlier generation, so they are the ones to try with cuBLASLt.
PTX_OF = {"sm_86": "sm_80", "sm_89": "sm_80", "sm_120": "sm_90"}
SAMPLE = 8


def target_of(kernel):
    return re.search(r"\.target (\w+)", kernel.read_text())[1]


def write_gpt2(folder):
    """The model of 124 million parameters, as a sparse file of zeros."""
    shapes = {"wte.weight": [50257, 768], "wpe.weight": [1024, 768]}
    layer = {"ln_1": [768], "attn.c_attn": [768, 2304], "attn.c_proj": [768, 768]}
    layer |= {"ln_2": [768], "mlp.c_fc": [768, 3072], "mlp.c_proj": [3072, 768]}
    layers = {f"h.{i}.{name}": shape for i in range(12) for name, shape in layer.items()}
    for name, shape in (layers | {"ln_f": [768]}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    header, end = {}, 0
    for name, shape in shapes.items():
        start, end = end, end + 4 * math.prod(shape)
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)
    config = {"n_layer": 12, "n_head": 12, "layer_norm_epsilon": 1e-5, "eos_token_id": -1}
    (folder / "config.json").write_text(json.dumps(config))
    vocabulary = {chr(0x21 + token): token for token in range(94)}
    tokenizer = {"model": {"vocab": vocabulary, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


class EveryGpuTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def compile(self, *command):
        environment = os.environ | {
            "LD_LIBRARY_PATH": DRIVER,
            "FAKE_CUDA_GPU": TARGET,
            "FAKE_CUDA_PTX": str(self.folder),
            "LAZYFUSE_DEVICE": "cuda",
            "LAZYFUSE_CUBLASLT": str(int(TARGET in PTX_OF)),
        }
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 0, f"{command}: {done.stdout}{done.stderr}")

    def check_kernels(self, fewest):
        kernels = sorted(self.folder.glob("*.ptx"))
        self.assertGreaterEqual(len(kernels), fewest)
        targets = {target_of(kernel).removesuffix("a") for kernel in kernels}
        self.assertEqual(targets, {PTX_OF.get(TARGET, TARGET)})
        with_wgmma = [kernel for kernel in kernels if target_of(kernel) == "sm_90a"]
        if not Path(PTXAS).is_file():
            self.skipTest("they compile, but ptxas is not installed")
        for kernel in kernels[:: len(kernels) // SAMPLE]:
            self.assemble(kernel, "-O0")
        for kernel in with_wgmma:
            report = self.assemble(kernel, "-v")
            self.assertNotIn("Performance Loss", report, "ptxas serialises wgmma")
            self.assertIn(" 0 bytes spill stores", report)

    def assemble(self, kernel, flag):
        arch = "sm_90a" if target_of(kernel) == "sm_90a" else TARGET
        command = [PTXAS, flag, "--warning-as-error", f"-arch={arch}", kernel]
        done = subprocess.run(
            [*command, "-o", self.folder / "cubin"], check=False, capture_output=True, text=True
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stderr

    def test_examples(self):
        write_gpt2(self.folder)
        self.compile(GPT2, self.folder, "Hello", "--tokens=3", "--ids")
        self.compile(TRAIN_CNN, "--random", "--stop-after=1")
        for example in EXAMPLES:
            self.compile(example)
        self.check_kernels(30)

    def test_benchmark(self):
        sets = ["tuned", "everyday", "fields", "layers", "models", "replays"]
        for rows in [*(f"--set={name}" for name in sets), "--products"]:
            self.compile(BENCH, rows, f"--first_call={self.folder}/cache")
        self.check_kernels(150)
        has_wgmma = any("wgmma" in kernel.read_text() for kernel in self.folder.rglob("*.ptx"))
        self.assertEqual(has_wgmma, TARGET == "sm_90")


if __name__ == "__main__":
    unittest.main(verbosity=2)
