"""Runs the example on a tiny dataset made here.

usage: train_cnn_test.py PROGRAM [MPIEXEC MPI_PROGRAM]
"""

import array
import gzip
import json
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM, *WITH_MPI = sys.argv[1:]
del sys.argv[1:]


def idx(shape, values):
    return struct.pack(f">{1 + len(shape)}I", 0x800 + len(shape), *shape) + bytes(values)


def write_images(folder, part, count):
    """Noise, with a bright band at the top for class 0 and at the bottom for class 1."""
    draw = random.Random(count).randrange
    labels = [draw(2) for _ in range(count)]
    pixels = (draw(56) + 200 * (i // 392 == label) for label in labels for i in range(784))
    images = gzip.compress(idx((count, 28, 28), pixels))
    (folder / f"{part}-images-idx3-ubyte.gz").write_bytes(images)
    (folder / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(idx((count,), labels)))


def weights(checkpoint):
    content = checkpoint.read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    values = array.array("f")
    for name, entry in json.loads(content[8:start]).items():
        if name.startswith("model."):
            values.frombytes(content[start:][slice(*entry["data_offsets"])])
    return values


class TrainCnn(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        write_images(cls.folder, "train", 310)
        write_images(cls.folder, "t10k", 100)

    def train(self, checkpoint, *flags, program=(PROGRAM,)):
        command = [*program, f"--data={self.folder}", f"--checkpoint={self.folder / checkpoint}"]
        cache = {"LAZYFUSE_CACHE": "1", "LAZYFUSE_CACHE_DIR": str(self.folder / "cache")}
        return subprocess.run(
            [*command, *flags], env=os.environ | cache, capture_output=True, text=True, check=False
        )

    def test_it_learns_and_resumes_to_the_same_bits(self):
        unbroken = self.train("unbroken")
        self.assertEqual(unbroken.returncode, 0, unbroken.stderr)
        self.assertGreater(float(re.search(r"accuracy: (.*)%", unbroken.stdout)[1]), 90)
        final = (self.folder / "unbroken").read_bytes()

        self.train("broken", "--stop-after=1")
        self.assertNotEqual((self.folder / "broken").read_bytes(), final)
        resumed = self.train("broken")
        self.assertEqual(re.findall(r"^epoch (\d)", resumed.stdout, re.MULTILINE), ["2", "3"])
        self.assertEqual((self.folder / "broken").read_bytes(), final)

    @unittest.skipUnless(WITH_MPI, "it was built without MPI")
    def test_two_ranks_match_one_on_the_joined_batch(self):
        self.train("one", "--stop-after=1")
        done = self.train("two", "--stop-after=1", program=[WITH_MPI[0], "-n", "2", WITH_MPI[1]])
        self.assertEqual((done.returncode, done.stdout.count("epoch 1")), (0, 1), done.stderr)
        one, two = (weights(self.folder / name) for name in ("one", "two"))
        # Three steps move a weight by 0.01. AdamW magnifies the rounding of a gradient near 0.
        errors = [abs(a - b) for a, b in zip(one, two, strict=True)]
        self.assertLess(sum(errors) / len(errors), 1e-7)
        self.assertLess(max(errors), 1e-3)

    def test_bad_files_are_named(self):
        path = self.folder / "t10k-labels-idx1-ubyte.gz"
        good = path.read_bytes()
        self.addCleanup(path.write_bytes, good)
        for content, why in [
            # zlib notices this before version 1.3.2, and the example after.
            (good[:-9], f"{path}(: unexpected end of file| is no whole IDX file)"),
            (b"<html>", f"{path} is no whole IDX file"),
            (idx((2**32 - 1,), [0]), f"{path} is no whole IDX file"),
            (idx((1,), [0]), "the numbers of images and of labels differ"),
        ]:
            path.write_bytes(content)
            done = self.train("unused")
            self.assertEqual(done.returncode, 1)
            self.assertRegex(done.stderr, why)


if __name__ == "__main__":
    unittest.main()
