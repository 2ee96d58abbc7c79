"""Runs whole programs against disk caches in a temporary folder.

usage: cache_test.py QUICKSTART BENCHMARK LIBRARY
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

QUICKSTART, BENCHMARK, LIBRARY = (Path(sys.argv.pop(1)).resolve() for _ in range(3))
SETTINGS = ("HOME", "XDG_CACHE_HOME", "LAZYFUSE_CACHE", "LAZYFUSE_CACHE_DIR")


class CacheTest(unittest.TestCase):
    def setUp(self):
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_program(self, *command, **settings):
        environment = {name: text for name, text in os.environ.items() if name not in SETTINGS}
        environment["CUDA_CACHE_DISABLE"] = "1"
        environment |= {name: str(value) for name, value in settings.items()}
        return subprocess.run(
            command, env=environment, cwd=self.root, capture_output=True, text=True, check=False
        )

    def quickstart(self, **settings):
        done = self.run_program(QUICKSTART, **settings)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        self.assertIn("loss", done.stdout)
        return done.stdout

    def entries(self):
        """Each with its inode, which changes when the entry is written again."""
        return {path: path.stat().st_ino for path in self.root.rglob("*.lazyfuse")}

    def test_the_environment_chooses_the_folder(self):
        home = {"HOME": self.root / "home"}
        xdg = home | {"XDG_CACHE_HOME": self.root / "xdg"}
        for settings, folders in [
            ({}, []),
            (xdg | {"LAZYFUSE_CACHE_DIR": "chosen", "LAZYFUSE_CACHE": 0}, []),
            (xdg | {"LAZYFUSE_CACHE_DIR": "chosen"}, ["chosen"]),
            (xdg | {"LAZYFUSE_CACHE_DIR": ""}, ["xdg/lazyfuse"]),
            (home | {"XDG_CACHE_HOME": "relative"}, ["home/.cache/lazyfuse"]),
        ]:
            with self.subTest(settings):
                before = self.entries().keys()
                self.quickstart(**settings)
                used = {path.parent for path in self.entries().keys() - before}
                self.assertEqual(used, {self.root / folder for folder in folders})

    def test_a_bad_switch_is_named(self):
        done = self.run_program(QUICKSTART, LAZYFUSE_CACHE="off")
        self.assertIn('LAZYFUSE_CACHE is "off"; it must be 0 or 1', done.stderr)

    def test_results_are_the_same_cold_warm_and_damaged(self):
        expected = self.quickstart()
        with ThreadPoolExecutor(8) as pool:
            cold = pool.map(lambda _: self.quickstart(LAZYFUSE_CACHE_DIR="cache"), range(8))
        self.assertEqual(set(cold), {expected})

        entries = self.entries()
        self.assertEqual(self.quickstart(LAZYFUSE_CACHE_DIR="cache"), expected)
        self.assertEqual(self.entries(), entries)

        victim = min(entries)
        whole = victim.read_bytes()
        victim.write_bytes(whole[:-1])
        self.assertEqual(self.quickstart(LAZYFUSE_CACHE_DIR="cache"), expected)
        self.assertEqual(victim.read_bytes(), whole)

    def test_another_build_shares_no_entry(self):
        notes = self.run_program("readelf", "--notes", LIBRARY, LC_ALL="C").stdout
        build = bytes.fromhex(re.search(r"Build ID: (\w+)", notes)[1])
        other = self.root / "other.so"
        other.write_bytes(LIBRARY.read_bytes().replace(build, build[::-1]))

        self.quickstart(LAZYFUSE_CACHE_DIR="cache")
        count = len(self.entries())
        self.assertGreater(count, 0)
        self.quickstart(LAZYFUSE_CACHE_DIR="cache", LD_PRELOAD="./other.so")
        self.assertEqual(len(self.entries()), 2 * count)

    def benchmark(self, *flags):
        flags = ("--benchmark_filter=^small/", "--benchmark_format=json", *flags)
        done = self.run_program(BENCHMARK, *flags, HOME=self.root)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)["benchmarks"][0]

    def test_a_warm_call_compiles_nothing(self):
        self.assertEqual([self.benchmark("--first_call=own")["compiled"] for _ in "12"], [1, 0])

    def test_the_benchmark_leaves_the_users_cache_alone(self):
        self.benchmark()
        self.assertEqual(list(self.root.iterdir()), [])


unittest.main()
