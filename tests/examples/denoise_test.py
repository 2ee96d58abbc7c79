"""Runs the example on images made here.

usage: denoise_test.py PROGRAM
"""

import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
import unittest
import zlib
from pathlib import Path

PROGRAM = sys.argv.pop(1)
COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}  # PNG's, by the number of channels.


def scene(x, y, channel):
    """A disc on a ramp."""
    inside = (x - 40) ** 2 + (y - 30) ** 2 < 500
    return 0.8 - 0.2 * channel if inside else 0.1 + x / 400 + channel * y / 800


def png(width, height, channels, depth):
    def chunk(kind, data):
        return len(data).to_bytes(4) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    def row(y):
        values = (scene(x, y, channel) for x in range(width) for channel in range(channels))
        return b"\0" + b"".join(round(v * (2**depth - 1)).to_bytes(depth // 8) for v in values)

    header = struct.pack(">IIBBBBB", width, height, depth, COLOUR_TYPES[channels], 0, 0, 0)
    pixels = zlib.compress(b"".join(map(row, range(height))))
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


class Denoise(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.input = self.folder / "in.png"
        self.output = self.folder / "it's $out; here"

    def run_program(self, status=0, **environment):
        run = subprocess.run(
            [PROGRAM, self.input, self.output],
            capture_output=True,
            text=True,
            check=False,
            env=os.environ | environment,
        )
        self.assertEqual(run.returncode, status, run.stderr)
        return run.stderr if status else run.stdout

    def gain(self, printed):
        before, after = re.search(r"PSNR: (\S+) dB before, (\S+) dB after", printed).groups()
        return float(after) - float(before)

    def test_gains_seven_decibels_in_few_launches_and_flat_memory_and_repeats(self):
        self.input.write_bytes(png(161, 120, 3, 8))
        printed = self.run_program()
        self.assertGreaterEqual(self.gain(printed), 7)
        self.assertIn(int(re.search(r"launches a step: (\d+)", printed)[1]), range(1, 5))
        memory = re.findall(r"(\d+) bytes in use", printed)
        self.assertEqual(memory, memory[:1] * 10)
        self.assertIn(re.search(r"checksum: \w+\n", printed)[0], self.run_program())

    def test_takes_any_channels_depth_and_size(self):
        for width, height, channels, depth in [
            (50, 40, 1, 8),
            (50, 40, 2, 16),
            (50, 40, 4, 16),
            (1, 1, 3, 8),
            (2, 1, 1, 8),
        ]:
            with self.subTest(width=width, channels=channels, depth=depth):
                self.input.write_bytes(png(width, height, channels, depth))
                printed = self.run_program()
                if width > 2:
                    self.assertGreaterEqual(self.gain(printed), 7)
                header = struct.unpack(">IIBB", (self.output / "denoise.png").read_bytes()[16:26])
                self.assertEqual(header, (2 * width, height, 8, 0 if channels < 3 else 2))

    def test_writes_dot_without_graphviz(self):
        self.input.write_bytes(png(1, 1, 1, 8))
        self.assertIn("denoise.dot\n", self.run_program(PATH=str(self.folder)))
        self.assertIn("subgraph cluster", (self.output / "denoise.dot").read_text())

    @unittest.skipUnless(shutil.which("dot"), "Graphviz is not installed")
    def test_writes_svg_with_graphviz(self):
        self.input.write_bytes(png(1, 1, 1, 8))
        self.assertIn("denoise.svg\n", self.run_program())
        self.assertIn("kernel 1", (self.output / "denoise.svg").read_text())

    def test_says_what_is_wrong(self):
        self.assertIn("in.png: no such file", self.run_program(1))
        self.input.write_bytes(png(9, 9, 3, 8)[:50])
        self.assertIn(f"cannot read {self.input}", self.run_program(1))
        self.input.write_bytes(png(9, 9, 3, 8))
        self.assertIn("cuda:99", self.run_program(1, LAZYFUSE_DEVICE="cuda:99"))
        self.assertIn("cpu, cuda or cuda:N", self.run_program(1, LAZYFUSE_DEVICE="gpu"))
        self.assertIn("LAZYFUSE_FUSE", self.run_program(1, LAZYFUSE_FUSE="no"))
        self.output = self.input / "below a file"
        self.assertIn("below a file", self.run_program(1))


if __name__ == "__main__":
    unittest.main()
