"""Runs the pages' code, follows the pages' links, and makes the reference.

package_test.py builds the README's code.

usage: docs_test.py LIBRARY COMPILER
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from pages import ROOT, blocks, matches, program_of

LIBRARY, COMPILER = (Path(sys.argv.pop(1)).absolute() for _ in range(2))


class DocsTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_guide_prints_what_it_shows(self):
        self.check_output_of("docs/guide.md")

    def test_interop_page_prints_what_it_shows(self):
        self.check_output_of("docs/interop.md")

    def test_architecture_page_prints_what_it_shows(self):
        self.check_output_of("docs/architecture.md", f"-I{ROOT}")

    def check_output_of(self, page, *flags):
        (self.folder / "guide.cc").write_text(program_of(page))
        headers = [f"-I{ROOT}/ir/include", f"-I{ROOT}/frontend/include", *flags]
        command = [COMPILER, "-std=c++20", "-Wall", "-Wextra", "-Werror", *headers, "guide.cc"]
        command += [LIBRARY, f"-Wl,-rpath,{LIBRARY.parent}", *shlex.split(os.getenv("LDFLAGS", ""))]
        subprocess.run(command, cwd=self.folder, check=True)
        printed = subprocess.check_output("./a.out", cwd=self.folder, text=True)
        shown = "".join(block.text for block in blocks(page) if block.language == "text")
        self.assertTrue(matches(printed, shown), f"It printed\n{printed}\nand not\n{shown}")

    def test_links_lead_to_files(self):
        for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
            prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text(encoding="utf-8"))
            for target in re.findall(r"\]\(([^):#]+)[#)]", prose):
                self.assertTrue((page.parent / target).exists(), f"{page} links to {target}")

    @unittest.skipUnless(shutil.which("doxygen"), "needs Doxygen")
    def test_reference_has_no_warnings(self):
        settings = (ROOT / "Doxyfile").read_text() + f'OUTPUT_DIRECTORY = "{self.folder}"\n'
        done = subprocess.run(
            ["doxygen", "-"], input=settings, cwd=ROOT, capture_output=True, text=True, check=False
        )
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        text = (self.folder / "reference/files_8h.html").read_text()
        self.assertIn("load_safetensors", text)
        self.assertIn("leaves the old file whole", text)


if __name__ == "__main__":
    unittest.main(verbosity=2)
