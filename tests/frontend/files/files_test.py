"""NumPy and the safetensors package read what lazyfuse writes, and lazyfuse reads theirs.

usage: files_test.py CONVERT
"""

import gzip
import itertools
import json
import pickle
import subprocess
import sys
import tempfile
import unittest
import warnings
import zipfile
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

    def expect_refused(self, path, cause):
        command = [CONVERT, path, self.root / "unwritten"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(done.returncode, 1, cause)
        self.assertIn(cause, done.stderr)

    def test_npz_comes_back_stored_or_compressed(self):
        cases = itertools.product(DTYPES, SHAPES)
        arrays = {f"é/{i}": random_bits(*case) for i, case in enumerate(cases)}
        arrays["large"] = np.asfortranarray(random_bits("f4", (700, 900)))
        given, ours = self.root / "given.npz", self.root / "ours.npz"
        for save, some in itertools.product((np.savez, np.savez_compressed), (arrays, {})):
            save(given, **some)
            self.convert(given, ours, ours, ours)
            with np.load(ours) as loaded:
                self.assertEqual(set(loaded), set(some))
                for name, x in some.items():
                    self.assert_same(loaded[name], x)

    def test_a_bad_npz_is_named(self):
        path = self.root / "a.npz"
        np.savez(path, x=np.arange(1000))
        whole = path.read_bytes()
        with zipfile.ZipFile(path) as archive:
            array = archive.read("x.npy")
        listed = whole.index(b"PK\1\2")

        def changed(at, data):
            return whole[:at] + data + whole[at + len(data) :]

        for data, cause in [
            (b"", "is empty"),
            (array, "use load_npy"),
            (whole[:-30], "truncated"),
            (changed(1000, b"!"), "checksum"),
            (changed(listed + 8, b"\1"), "encrypted"),
            (changed(listed + 20, b"\0\0\0\x7f"), "claim more bytes than it has"),
            (changed(listed + 24, b"\0\0\0\x7f"), "does not match its size"),
        ]:
            path.write_bytes(data)
            self.expect_refused(path, cause)
        for entries, compression, cause in [
            ([("model/data.pkl", b"")], zipfile.ZIP_STORED, "PyTorch's pickled checkpoint"),
            ([("x.npy", array)] * 2, zipfile.ZIP_STORED, '"x" twice'),
            ([("x.npy", array[:-1])], zipfile.ZIP_DEFLATED, 'x.npy" is truncated'),
            ([("x.npy", array)], zipfile.ZIP_BZIP2, "another compression"),
        ]:
            with zipfile.ZipFile(path, "w", compression) as archive, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                for name, data in entries:
                    archive.writestr(name, data)
            self.expect_refused(path, cause)

    def test_shards_load_as_one_and_stay_in_their_folder(self):
        folder = self.root / "model"
        folder.mkdir()
        x = random_bits("f4", (2, 3))
        save_file({"a": x, "b": x[0]}, folder / "1.safetensors")
        save_file({"c": x[1]}, self.root / "2.safetensors")
        (folder / "2.safetensors").symlink_to("../2.safetensors")
        index, whole = folder / "model.safetensors.index.json", self.root / "whole.safetensors"
        shards = {"a": "1.safetensors", "b": "1.safetensors", "c": "2.safetensors"}
        index.write_text(json.dumps({"weight_map": shards}, indent=2), encoding="utf-8-sig")
        self.convert(index, whole)
        self.assertEqual(set(load_file(whole)), set(shards))
        self.assert_same(load_file(whole)["c"], x[1])
        with safetensors.safe_open(whole, "numpy") as file:
            self.assertEqual(file.metadata(), {"from": index.name})

        for weight_map, cause in [
            (shards | {"c": "../2.safetensors"}, "not a file of its own folder"),
            (shards | {"c": str(self.root / "2.safetensors")}, "not a file of its own folder"),
            (shards | {"c": ".."}, "is a folder"),
            (shards | {"c": "3.safetensors"}, "cannot be opened"),
            (shards | {"c": 2}, 'names no shard for the tensor "c"'),
            (shards | {"d": "1.safetensors"}, 'lacks "d"'),
            ({"a": "1.safetensors"}, 'holds "b", which its index does not'),
            (None, "has no weight_map"),
        ]:
            index.write_text(json.dumps({"weight_map": weight_map}))
            self.expect_refused(index, cause)
        index.write_text('{"weight_map": {')
        self.expect_refused(index, "has a bad index: it is not JSON")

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
