"""Builds the README's program outside the checkout, in each way that lazyfuse is delivered.

usage: package_test.py BUILD_FOLDER COMPILER NVCC
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from pages import ROOT, first_block, matches, program_of

BUILD, COMPILER, NVCC = (Path(sys.argv.pop(1)).absolute() for _ in range(3))
CACHE = (BUILD / "CMakeCache.txt").read_text().splitlines()
IN_CONDA = "CONDA_PREFIX" in os.environ
CMAKE = ["cmake", "-GNinja", f"-DCMAKE_CXX_COMPILER={COMPILER}"]


class PackageTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.folder / "main.cc").write_text(first_block("README.md", "cpp"))

    def call(self, *command, **settings):
        environment = os.environ | {name: str(value) for name, value in settings.items()}
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def assert_runs(self, program):
        self.assertRegex(self.call(self.folder / program), r"^1 kernel, loss 0\.\d+\n$")

    def test_installed_package(self):
        self.call("cmake", "--install", BUILD, "--prefix", self.folder / "first")
        prefix = (self.folder / "first").rename(self.folder / "moved here")
        (self.folder / "CMakeLists.txt").write_text(first_block("README.md", "cmake"))
        warnings = "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror"
        self.call(*CMAKE, "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", warnings)
        self.call("cmake", "--build", "build")
        self.assert_runs("build/app")

        self.assertRegex(self.call(prefix / "bin/lazyfuse", "info"), r"^lazyfuse +\d")

        library = next(prefix.glob("lib*/liblazyfuse.so"))
        major, minor, _ = library.resolve().name.split(".")[2:]
        self.assertIn(f"[liblazyfuse.so.{major}.{minor}]", self.call("readelf", "-d", library))
        if "CMAKE_BUILD_TYPE:STRING=Release" in CACHE and not IN_CONDA:  # Its LLVM is larger.
            self.assertLess(library.stat().st_size, 60e6)
        symbols = self.call("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
        self.assertGreater(len(symbols), 100)
        self.assertEqual([s for s in symbols if "8lazyfuse" not in s or "4llvm" in s], [])

    def test_programs_and_checkpoints_of_release_0_1(self):
        release = ROOT / "tests/releases/0.1"
        self.call("cmake", "--install", BUILD, "--prefix", self.folder / "prefix")
        self.call(*CMAKE, "-S", release, "-Bbuild", f"-DCMAKE_PREFIX_PATH={self.folder}/prefix")
        self.call("cmake", "--build", "build")
        printed = self.call("build/guide")
        self.assertTrue(matches(printed, (release / "guide.txt").read_text()), printed)
        self.call("build/checkpoint", "resume", release)
        self.call("build/graphs", "results.safetensors")

    def test_archive_with_pkg_config(self):
        self.call("cpack", "--config", BUILD / "CPackConfig.cmake", "-GTGZ", "-B.")
        self.call("tar", "xf", *self.folder.glob("*.tar.gz"))
        (prefix,) = self.folder.glob("lazyfuse-*/")
        self.assertFalse(list(prefix.rglob("*test*")))
        self.assertTrue((prefix / "share/doc/lazyfuse/NOTICE").is_file())
        (found,) = prefix.glob("lib*/pkgconfig")
        flags = self.call("pkg-config", "--cflags", "--libs", "lazyfuse", PKG_CONFIG_PATH=found)
        flags += os.getenv("LDFLAGS", "")
        self.call(
            COMPILER, "-std=c++20", "main.cc", *shlex.split(flags), f"-Wl,-rpath,{found.parent}"
        )
        self.assert_runs("a.out")

    @unittest.skipUnless(shutil.which("dpkg-shlibdeps") and not IN_CONDA, "needs Debian's build")
    def test_debian_package(self):
        quick = "CPACK_DEBIAN_COMPRESSION_TYPE=none"
        self.call("cpack", "--config", BUILD / "CPackConfig.cmake", "-GDEB", "-B.", "-D", quick)
        (package,) = self.folder.glob("*.deb")
        needs = self.call("dpkg-deb", "--field", package, "Depends")
        for name in ("libabsl", "libminizip", "libsleef", "libtbb"):
            self.assertIn(name, needs)
        self.assertNotIn("llvm", needs)
        contents = self.call("dpkg-deb", "--contents", package)
        texts = [word for word in (ROOT / "NOTICE").read_text().split() if word.endswith(".txt")]
        self.assertIn("llvm.txt", texts)
        for name in ["NOTICE", "LICENSE", *(f"licenses/{text}" for text in texts)]:
            self.assertIn(f"./usr/share/doc/lazyfuse/{name}\n", contents)

    def test_fetch_content_leaves_the_host_alone(self):
        """This only configures. scripts/check_builds builds it too."""
        tools = [f"-D{line}" for line in CACHE if line.startswith("LAZYFUSE_") and "PATH=/" in line]
        source = ["-DLAZYFUSE_URL=.", "-DLAZYFUSE_TAG=HEAD"]
        source += [f"-DFETCHCONTENT_SOURCE_DIR_LAZYFUSE={ROOT}"]
        self.call(
            *CMAKE, "-S", ROOT / "tests/package/host", "-Bbuild", *source, *tools, CXXFLAGS=""
        )
        (app,) = json.loads((self.folder / "build/compile_commands.json").read_text())
        flags = {word for word in shlex.split(app["command"]) if word.startswith("-")}
        headers = {f"-I{ROOT}/ir/include", f"-I{ROOT}/frontend/include"}
        self.assertEqual(flags, {"-std=gnu++20", "-o", "-c", *headers})
        link = self.call("ninja", "-Cbuild", "-t", "commands", "-s", "app")
        self.assertNotRegex(link, "lld|libLLVM")
        self.assertIn("Total Tests: 0", self.call("ctest", "--test-dir", "build", "-N"))
        targets = self.call("ninja", "-Cbuild", "-t", "targets", "all")
        self.assertEqual(targets.count("CXX_EXECUTABLE_LINKER"), 1)

    def test_a_struct_that_is_no_tree_is_told_of_tensors(self):
        (self.folder / "main.cc").write_text(
            "#include <lazyfuse/lazyfuse.h>\n"
            "struct Model { lazyfuse::Tensor w; };\n"
            "int main() { lazyfuse::eval(Model{}); }\n"
        )
        headers = [f"-I{ROOT}/ir/include", f"-I{ROOT}/frontend/include"]
        with self.assertRaisesRegex(AssertionError, r"error: .*auto tensors\(\)"):
            self.call(COMPILER, "-std=c++20", "-fsyntax-only", *headers, "main.cc")

    @unittest.skipUnless(NVCC.is_file(), "needs nvcc")
    def test_headers_compile_under_nvcc(self):
        headers = [f"-I{ROOT}/ir/include", f"-I{ROOT}/frontend/include"]
        strict = ["-std=c++20", "-Werror=all-warnings", f"-ccbin={COMPILER}"]
        (self.folder / "guide.cu").write_text(program_of("docs/guide.md"))
        self.call(NVCC, *strict, *headers, "-c", "guide.cu")


if __name__ == "__main__":
    unittest.main(verbosity=2)
