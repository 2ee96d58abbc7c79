"""Runs a few iterations of examples/waveform.

usage: waveform_test.py WAVEFORM
"""

import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

WAVEFORM = sys.argv.pop(1)


class Waveform(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_waveform(self, iterations, picture):
        command = [WAVEFORM, f"--iterations={iterations}", f"--picture={picture}"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def test_it_nears_the_hidden_map_in_little_memory(self):
        done = self.run_waveform(15, self.folder / "maps.png")
        self.assertEqual(done.returncode, 0, done.stderr)
        misfits = [float(each) for each in re.findall(r"misfit (\S+),", done.stdout)]
        self.assertLess(misfits[-1], misfits[0] / 10)
        before, after = re.search(r"(\S+) before, (\S+) after", done.stdout).groups()
        self.assertLess(float(after), 0.7 * float(before))
        every_step = 2000 * 2 * 6 * 64 * 64 * 4
        self.assertLess(float(re.search(r"memory: (\S+) MB", done.stdout)[1]), every_step / 10e6)
        self.assertEqual((self.folder / "maps.png").read_bytes()[:4], b"\x89PNG")

    def test_a_picture_that_cannot_be_written_is_named(self):
        done = self.run_waveform(1, self.folder / "missing" / "maps.png")
        self.assertEqual(done.returncode, 1)
        self.assertIn("cannot write", done.stderr)


if __name__ == "__main__":
    unittest.main()
