"""Runs the lazyfuse command, and the examples under LAZYFUSE_DUMP, _LOG and _PROFILE.

usage: command_test.py COMMAND ENTROPY OTHER_EXAMPLE...
"""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

COMMAND, ENTROPY, *EXAMPLES = (Path(path).resolve() for path in sys.argv[1:])
del sys.argv[1:]
EVERY_PRIMITIVE = Path(__file__).resolve().parents[1] / "ir/lf/version_1.lf"
EVERY_LOOP = EVERY_PRIMITIVE.with_name("version_2.lf")

GRAPH = """lazyfuse 1
x = input : float32[300, 300]
top = reduce x op=max dims=[0, 1]
wide = expand top : float32[300, 300]
y = sub x wide
total = reduce y op=add dims=[1]
return y total
"""


class InFolder(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory())) / "it's $a; folder"
        self.folder.mkdir()
        self.graph = self.folder / "a.lf"
        self.graph.write_text(GRAPH)

    def run_program(self, *command, status=0, **environment):
        run = subprocess.run(
            command,
            check=False,
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=os.environ | environment,
        )
        self.assertEqual(run.returncode, status, run.stdout + run.stderr)
        return run

    def lazyfuse(self, *arguments, status=0, **environment):
        run = self.run_program(COMMAND, *arguments, status=status, **environment)
        return run.stderr if status == 2 else run.stdout


class Command(InFolder):
    def test_explains_in_each_format(self):
        marks = {
            "text": "2 kernels for sm_90",
            "dot": "subgraph cluster_1",
            "svg": "<svg",
            "html": "<svg",
            "llvm": "define ptx_kernel",
            "ptx": ".target sm_90",
        }
        for form, mark in marks.items():
            self.assertIn(
                mark, self.lazyfuse("explain", "a.lf", "--target=sm_90", "--format", form)
            )
        self.assertIn("reduce max at a.lf:3", self.lazyfuse("explain", "a.lf", "--lines"))

    def test_only_svg_needs_graphviz(self):
        explain = ("explain", "a.lf", "--format")
        page = self.lazyfuse(*explain, "html", PATH=str(self.folder))
        self.assertIn("the graph needs Graphviz", page)
        self.assertIn('data-kernel="2"', page)
        self.assertIn("Graphviz", self.lazyfuse(*explain, "svg", status=2, PATH=str(self.folder)))

    def test_says_what_is_wrong(self):
        (self.folder / "b.lf").write_text(GRAPH.replace("x wide", "x top"))
        (self.folder / "wide.lf").write_text(GRAPH, encoding="utf-16")
        (self.folder / "empty").mkdir()
        for arguments, cause in {
            "explain b.lf": 'b.lf:5:11: sub: "top" is float32[1, 1], but its shape must be',
            "check wide.lf": "wide.lf:1:1: this file is UTF-16",
            "explain none.lf": "cannot read none.lf: No such file",
            "explain empty": "cannot read empty: Is a directory",
            "explain /dev/zero": "cannot read /dev/zero: it is over 64 MiB",
            "explain a.lf --target sm_1": "sm_1",
            "explain a.lf --target cpu --format ptx": "add --target sm_90",
            "golden . --update": "b.lf:5:11",
            "golden empty": "holds no .lf file",
            "golden a.lf": "is not a folder",
            "explian": "explian",
            "": "lazyfuse [OPTIONS] [SUBCOMMAND]",
        }.items():
            self.assertIn(cause, self.lazyfuse(*arguments.split(), status=2))
        self.assertEqual(list(self.folder.glob("*.txt")), [])

    def test_golden_pins_a_plan(self):
        pinned = self.graph.with_suffix(".txt")
        self.assertIn("no plan was pinned", self.lazyfuse("golden", self.folder, status=1))
        self.assertIn("1 updated", self.lazyfuse("golden", self.folder, "--update"))
        saved = b"\xef\xbb\xbf" + pinned.read_bytes().replace(b"\n", b"\r\n")
        pinned.write_bytes(saved)
        self.graph.write_text("# Lines may move.\n" + GRAPH)
        self.assertIn("0 changed", self.lazyfuse("golden", self.folder, LAZYFUSE_FUSE="0"))

        self.graph.write_text(GRAPH.replace("[0, 1]", "[1]"))
        self.assertIn("\n-kernel 2:", self.lazyfuse("golden", self.folder, status=1))
        self.assertEqual(pinned.read_bytes(), saved)
        self.lazyfuse("golden", self.folder, "--update")
        self.lazyfuse("golden", self.folder)

    def test_check_compares_and_times(self):
        printed = self.lazyfuse("check", "a.lf")
        self.assertRegex(printed, r"fused +2 kernels in .*s\nunfused +3 kernels in .*s\n")
        self.assertIn("output 0 float32[300, 300]: identical\n", printed)
        self.assertRegex(printed, r"output 1 float32\[300, 1\]: (identical|close)")
        self.assertEqual(self.lazyfuse("check", EVERY_PRIMITIVE).count(": identical\n"), 13)

    def test_check_fails_where_sums_differ_too_much(self):
        # Fusion sums these terms in the order of the fold.
        self.graph.write_text("""lazyfuse 1
            x = input : float64[900, 9]
            fold = fold_pad x border=reflect before=[4, 2] after=[0, 2]
            total = reduce x op=add dims=[0, 1]
            return fold total""")
        self.assertIn("close", self.lazyfuse("check", "a.lf"))
        self.assertIn("DIFFERENT", self.lazyfuse("check", "a.lf", "--tolerance=0", status=1))

    def test_check_draws_inputs_that_suit_their_ops(self):
        self.graph.write_text("""lazyfuse 1
            x = input : float32[3]
            index = input : int64[50]
            checked = check_index index extent=3
            picked = gather x checked dim=0
            y = log picked
            return y""")
        self.assertIn("identical\n", self.lazyfuse("check", "a.lf"))

    def test_check_runs_no_scatter_outside_its_base(self):
        for position, cause in {"4": "reach 4", "-2": "reach -2", "1": "repeat"}.items():
            self.graph.write_text(f"""lazyfuse 1
                base = input : int32[1, 4, 1]
                at = literal value={position} : int32[1, 4, 1]
                y = scatter base at base op=assign
                return y""")
            self.assertRegex(self.lazyfuse("check", "a.lf", status=2), f"a.lf:4: .*{cause}")

    def test_takes_loops(self):
        self.graph.write_text(EVERY_LOOP.read_text())
        report = self.lazyfuse("explain", "a.lf", "--target=sm_90")
        self.assertIn("---- each of the 3 steps of loop 1 (scan)", report)
        self.assertIn("(checkpoint), in each step of loop 3 (while_loop)", report)
        self.assertIn("<svg", self.lazyfuse("explain", "a.lf", "--format=html"))
        self.assertEqual(self.lazyfuse("check", "a.lf").count(": identical\n"), 5)
        self.assertIn("1 updated", self.lazyfuse("golden", self.folder, "--update"))
        self.graph.write_text(EVERY_LOOP.read_text().replace("add %3 %1", "sub %3 %1"))
        self.assertIn("\n+kernel", self.lazyfuse("golden", self.folder, status=1))

    def test_check_looks_into_loops(self):
        counting = """lazyfuse 2
            base = input : float32[1, 4, 1]
            first = literal value=0 : int32[1, 1, 1]
            steps = loop base first kind=scan carries=2 sequences=0 steps=4
              so_far = input : float32[1, 4, 1]
              at = input : int32[1, 1, 1]
              logs = log so_far
              total = reduce logs op=add dims=[1]
              size = abs total
              y = scatter so_far at size op=add
              one = literal value=1 : int32[]
              next = add at one
              return y next
            last = result steps number=0
            return last"""
        self.graph.write_text(counting)
        self.assertRegex(self.lazyfuse("check", "a.lf"), r": (identical|close[^(]*)\n")
        self.graph.write_text(counting.replace("steps=4", "steps=5"))
        self.assertRegex(self.lazyfuse("check", "a.lf", status=2), "a.lf:10: .*reach 4")

        self.graph.write_text("""lazyfuse 2
            yes = literal value=true : bool[]
            forever = loop yes kind=while carries=1
              goes_on = input : bool[]
              return goes_on
            y = result forever number=0
            return y""")
        self.assertRegex(self.lazyfuse("check", "a.lf", status=2), "a.lf:3: .*has not ended")

    def test_info(self):
        cache = {"LAZYFUSE_CACHE": "1", "LAZYFUSE_CACHE_DIR": str(self.folder / "cache")}
        printed = self.lazyfuse("info", **cache)
        self.assertRegex(printed, r"LLVM +22\.")
        self.assertRegex(printed, r"cuda:0 +(cannot use cuda:0: \w|.*compute capability)")
        self.assertIn("not created yet", printed)
        self.lazyfuse("check", "a.lf", **cache)
        kernels = len(list(self.folder.glob("cache/*.lazyfuse")))
        self.assertIn(f"cache, {kernels} kernels in", self.lazyfuse("info", **cache))
        (self.folder / "cache").chmod(0o777)
        self.assertIn("ignored", self.lazyfuse("info", **cache))
        self.assertIn('is "gpu"', self.lazyfuse("info", LAZYFUSE_DEVICE="gpu"))


class Environment(InFolder):
    def test_every_graph_that_an_example_dumps_is_explained(self):
        seen = {}
        for example in (ENTROPY, *EXAMPLES):
            self.run_program(example, LAZYFUSE_DUMP="new/dump", LAZYFUSE_DEVICE="cpu")
            graphs = {path: path.read_text() for path in self.folder.glob("new/dump/*/graph.lf")}
            self.assertGreater(graphs.items(), seen.items(), "each run adds, and changes nothing")
            seen = graphs
        for graph in seen:
            report = self.lazyfuse("explain", graph, "--lines", "--target=cpu")
            # Where a graph has no source lines, the command names those of its file.
            report = re.sub(f"(  # | at ){re.escape(str(graph))}:\\d+", "", report)
            self.assertEqual(report, graph.with_name("report.txt").read_text())
            self.assertIn("return %", graph.with_name("01-simplify.txt").read_text())

    def test_log_and_profile(self):
        quiet = self.run_program(ENTROPY, LAZYFUSE_LOG="0")
        loud = self.run_program(ENTROPY, LAZYFUSE_LOG="1", LAZYFUSE_PROFILE="1", LAZYFUSE_CACHE="0")
        self.assertEqual((quiet.stdout, quiet.stderr), (loud.stdout, ""))
        self.assertEqual(re.findall(r"plan (\d) at entropy.cc", loud.stderr), ["2", "3"])
        self.assertRegex(loud.stderr, r"compiling row_\w+ for \S+ took .*s: it is new .* is off")

        row = r"(\S+) (.?s) +10( +\S+ .?s){2} +67.1 MB +(\S+) +\S+ +map_reduce at entropy.cc:10\n"
        time, unit, _, bandwidth = re.search(row, loud.stderr).groups()
        seconds = float(time) * {"s": 1, "ms": 1e-3, "us": 1e-6}[unit]
        self.assertAlmostEqual(float(bandwidth), 0.671 / seconds, delta=0.1 + 0.01 / seconds)

    def test_log_says_why_a_plan_is_new(self):
        self.graph.write_text("""lazyfuse 1
            x = input : float32[64]
            y = input : float32[65]
            a = neg x
            b = neg y
            return a b""")
        log = self.run_program(COMMAND, "check", "a.lf", LAZYFUSE_LOG="1").stderr
        self.assertRegex(log, r"plan 1.*: no recent plan has these ops\n")
        self.assertRegex(log, r"plan 2.*: it has the ops of plan 1, but .*\[65\], not .*\[64\]\n")
        self.assertRegex(log, r"plan 4.*: it has the ops of plan 3, but fusion is off\n")

    def test_wrong_settings(self):
        for name, value in {"LOG": "yes", "PROFILE": "2", "DUMP": "a.lf"}.items():
            setting = {f"LAZYFUSE_{name}": value}
            self.assertIn(f"LAZYFUSE_{name}", self.lazyfuse("check", "a.lf", status=2, **setting))


unittest.main()
