"""Runs the example on a tiny dataset made here.

usage: train_cnn_test.py PROGRAM
"""

import gzip
import os
import random
import re
import struct
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = sys.argv.pop(1)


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


class TrainCnn(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        write_images(cls.folder, "train", 310)
        write_images(cls.folder, "t10k", 100)

    def train(self, checkpoint, *flags):
        command = [PROGRAM, f"--data={self.folder}", f"--checkpoint={self.folder / checkpoint}"]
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

    def test_bad_files_are_named(self):
        path = self.folder / "t10k-labels-idx1-ubyte.gz"
        good = path.read_bytes()
        self.addCleanup(path.write_bytes, good)
        for content, why in [
            (good[:-9], f"{path}: unexpected end of file"),
            (b"<html>", f"{path} is no whole IDX file"),
            (idx((2**32 - 1,), [0]), f"{path} is no whole IDX file"),
            (idx((1,), [0]), "the numbers of images and of labels differ"),
        ]:
            path.write_bytes(content)
            done = self.train("unused")
            self.assertEqual(done.returncode, 1)
            self.assertIn(why, done.stderr)


if __name__ == "__main__":
    unittest.main()
