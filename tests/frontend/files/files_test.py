"""NumPy and the safetensors package read what lazyfuse writes, and lazyfuse reads theirs.

usage: files_test.py CONVERT
"""

import gzip
import itertools
import pickle
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import ml_dtypes
    import numpy as np
    import safetensors
    from safetensors.numpy import save_file
except ImportError as error:
    print(f"Skipped: {error}. scripts/setup installs it.")
    sys.exit(77)

CONVERT = sys.argv.pop(1)
DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
SHAPES = [(), (0,), (3, 0, 2), (5,), (2, 3, 4)]


def random_bits(dtype, shape):
    """Floats include NaNs with payloads, and denormals."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    data = np.random.default_rng(size).integers(2 if dtype == "?" else 256, size=size, dtype="u1")
    return data.view(dtype).reshape(shape)


def load_file(path):
    with safetensors.safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.offset_keys()}


class FilesTest(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def convert(self, *paths):
        subprocess.run([CONVERT, *paths], check=True)

    def assert_same(self, actual, expected):
        self.assertEqual((actual.dtype, actual.shape), (expected.dtype, expected.shape))
        self.assertEqual(actual.tobytes(), expected.tobytes())

    def test_npy_to_safetensors(self):
        cases = list(itertools.product(DTYPES, SHAPES, "<>", "CF"))
        paths = []
        for i, (dtype, shape, byte_order, order) in enumerate(cases):
            x = random_bits(dtype, shape)
            x = x.astype(x.dtype.newbyteorder(byte_order), order=order)
            paths += [self.root / f"{i}.npy", self.root / f"{i}.safetensors"]
            with paths[-2].open("wb") as file:
                np.lib.format.write_array(file, x, version=(1 + i % 3, 0))
        self.convert(*paths)
        for case, path in zip(cases, paths[1::2], strict=True):
            with self.subTest(case):
                self.assert_same(load_file(path)["x"], random_bits(*case[:2]))

    def test_safetensors_to_npy(self):
        arrays = [random_bits(*case) for case in itertools.product(DTYPES, SHAPES)]
        paths = []
        for i, x in enumerate(arrays):
            paths += [self.root / f"{i}.safetensors", self.root / f"{i}.npy"]
            save_file({"x": x}, paths[-2])
        self.convert(*paths)
        for x, path in zip(arrays, paths[1::2], strict=True):
            self.assert_same(np.load(path), x)

    def test_every_dtype_in_one_file(self):
        arrays = {f'层 "{t}"': random_bits(t, (3, 1)) for t in [*DTYPES, ml_dtypes.bfloat16]}
        save_file(arrays, self.root / "theirs", metadata={"format": "np", "note": "é"})
        self.convert(self.root / "theirs", self.root / "ours")
        loaded = load_file(self.root / "ours")
        self.assertEqual(loaded.keys(), arrays.keys())
        for name, x in arrays.items():
            self.assert_same(loaded[name], x)

    def test_other_formats_are_named(self):
        x = np.arange(3)
        writers = [
            (".npz", lambda file: np.savez(file, x)),
            (".npz", lambda file: np.savez_compressed(file, x)),
            ("gzip", lambda file: file.write(gzip.compress(b"data"))),
            *(("pickle", lambda file, p=p: pickle.dump(x, file, p)) for p in (2, 3, 4, 5)),
        ]
        only_npy = [
            ("pickled", lambda file: np.save(file, np.array([None]))),
            ("structured", lambda file: np.save(file, np.zeros(2, [("é", "f4")]))),
            ("<c16", lambda file: np.save(file, x + 1j)),
            ("bfloat16", lambda file: np.save(file, x.astype(ml_dtypes.bfloat16))),
        ]
        for name, cases in (("a.npy", writers + only_npy), ("a.safetensors", writers)):
            for cause, write in cases:
                path = self.root / name
                with path.open("wb") as file:
                    write(file)
                done = subprocess.run(
                    [CONVERT, path, path], capture_output=True, text=True, check=False
                )
                self.assertEqual(done.returncode, 1)
                self.assertIn(str(path), done.stderr)
                self.assertIn(cause, done.stderr)


if __name__ == "__main__":
    unittest.main()
