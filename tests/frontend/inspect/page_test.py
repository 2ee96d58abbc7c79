"""Uses a report's page in headless Chromium, with a mouse, through the DevTools protocol.

usage: page_test.py COMMAND
"""

import json
import os
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

CHROMIUM = shutil.which("chromium-headless-shell")
FILE = """a "b" \\N\\<script>alert(1)<!-- &lt; {{js}} é'.cc"""
PATH = "/<script>alert(2)</script>/" + FILE
SOURCE = "@" + json.dumps(PATH, ensure_ascii=False)

# Three kernels, whose bytes are in the order 2, 1, 3, but not as text.
GRAPH = f"""lazyfuse 1
x = input : float32[400, 500]
top = reduce x op=max dims=[0, 1] {SOURCE}:1
wide = expand top : float32[400, 500] {SOURCE}:2
y = sub x wide {SOURCE}:2
rows = reduce y op=add dims=[1] @backward {SOURCE}:3
sums = scan rows op=add dim=0 @backward {SOURCE}:4
return y sums
"""


class Browser:
    """Chromium reads commands on descriptor 3 and answers on 4, with a zero after each message."""

    def __init__(self, folder):
        self.socket, theirs = socket.socketpair()
        # Root cannot use the sandbox. No name resolves, so nothing reaches the network.
        options = ["--no-sandbox", "--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND"]
        options += [
            "--remote-debugging-pipe",
            "--window-size=1500,900",
            f"--user-data-dir={folder}",
        ]
        actions = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), 9)]
        actions += [(os.POSIX_SPAWN_DUP2, 9, descriptor) for descriptor in (3, 4)]
        actions += [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)]
        alone = os.environ | {
            f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ("SYSTEM", "SESSION")
        }
        self.process = os.posix_spawn(CHROMIUM, [CHROMIUM, *options], alone, file_actions=actions)
        theirs.close()
        self.unread = b""
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def close(self):
        self.session = {}
        self.call("Browser.close")
        os.waitpid(self.process, 0)
        self.socket.close()

    def receive(self):
        while b"\0" not in self.unread:
            chunk = select.select([self.socket], [], [], 120)[0] and self.socket.recv(1 << 20)
            assert chunk, "Chromium does not answer"
            self.unread += chunk
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        assert message.get("method") != "Page.javascriptDialogOpening", "a path ran as a script"
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **parameters):
        message = {"id": 1, "method": method, "params": parameters, **self.session}
        self.socket.sendall(json.dumps(message).encode() + b"\0")
        while "id" not in (answer := self.receive()):
            pass
        assert "result" in answer, answer
        return answer["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def each(self, selector, expression):
        """The expression's value for each element `e` that is shown."""
        script = f"""[...document.querySelectorAll({json.dumps(selector)})]
            .filter((e) => e.getClientRects().length).map((e) => {expression})"""
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"][
            "value"
        ]

    def texts(self, selector):
        return self.each(selector, "e.textContent")

    def click(self, selector):
        reveal = "(e.scrollIntoView({block: 'nearest'}), e.getBoundingClientRect().toJSON())"
        (box,) = self.each(selector, reveal)
        point = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)


class Page(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.browser = Browser(cls.folder / "profile")
        cls.addClassCleanup(cls.browser.close)

    def explain(self, form, graph=GRAPH, target="sm_90", **environment):
        path = self.folder / "graph.lf"
        path.write_text(graph, encoding="utf-8")
        command = [COMMAND, "explain", path, "--target", target, "--format", form]
        return subprocess.check_output(command, env=os.environ | environment)

    def open(self, **options):
        self.page = self.folder / f"{self.id()}.html"
        self.page.write_bytes(self.explain("html", **options))
        self.browser.open(self.page)

    def tearDown(self):
        problems = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        self.assertEqual(self.browser.seen(*problems), [])
        requests = self.browser.seen("Network.requestWillBeSent")
        self.assertEqual([each["request"]["url"] for each in requests], [self.page.as_uri()])

    def test_sorts_by_bytes(self):
        self.open()
        numbers = "#kernels td:first-child"
        self.assertEqual(self.browser.texts(numbers), ["1", "2", "3"])
        for expected in (["2", "1", "3"], ["3", "1", "2"]):
            self.browser.click("#kernels th:nth-child(6)")
            self.assertEqual(self.browser.texts(numbers), expected)

    def test_shows_the_chosen_kernel(self):
        self.open()
        self.assertIn("reduce each row apart", self.browser.texts("#remedy")[0])
        self.browser.click('#kernels [data-kernel="3"]')
        self.assertEqual(self.browser.texts("h2"), ["Kernel 3: scan"])
        self.assertEqual(self.browser.each(".cluster.chosen", "e.id"), ["cluster-3"])
        for view, mark in {
            "ops": "= scan %",
            "lines": PATH + ":4",
            "ir": "kernel scan",
            "llvm": "@scan(",
            "ptx": ".entry scan(",
        }.items():
            self.browser.click(f'[data-view="{view}"]')
            (panel,) = self.browser.texts("#panels > *")
            self.assertIn(mark, panel)
        self.browser.click("#zoom-fit")
        self.browser.click('[id^="box-1-"]')
        self.assertIn(".entry map_reduce(", self.browser.texts("#panels > *")[0])

    def test_a_path_stays_text(self):
        self.open()
        self.assertIn(FILE + ":1", self.browser.texts("#kernels td"))
        self.assertIn(PATH + ":1", self.browser.each("#kernels span", "e.title"))
        self.assertIn(FILE + ":1", self.browser.texts("svg text"))
        self.assertIn(f"%1 {PATH}:1", self.browser.each("svg a", "e.getAttribute('xlink:title')"))
        self.assertEqual(self.browser.each("html", "document.scripts.length"), [1])
        svg = subprocess.check_output(["dot", "-Tsvg"], input=self.explain("dot"))
        self.assertIn(FILE + ":1", list(ElementTree.fromstring(svg).itertext()))

    def test_a_large_graph_has_a_row_for_each_line(self):
        chain = "".join(f"s{i + 1} = neg s{i} {SOURCE}:5\n" for i in range(500))
        self.open(
            graph=GRAPH.replace("y = sub", f"s0 = abs x\n{chain}y = sub").replace(
                "x wide", "s500 wide"
            )
        )
        texts = self.browser.texts("svg text")
        self.assertIn(FILE + ":5", texts)
        self.assertIn("neg ×500", texts)
        self.assertLess(len(texts), 50)

    def test_without_graphviz_or_a_gpu(self):
        self.open(target="cpu", PATH=str(self.folder))
        self.browser.click('#kernels [data-kernel="2"]')
        self.assertIn("= sub %", self.browser.texts("#panels > *")[0])
        self.assertNotIn("PTX", self.browser.texts("#views button"))
        self.assertIn("needs Graphviz", self.browser.texts("#graph")[0])

    def test_without_kernels(self):
        self.open(graph="lazyfuse 1\nreturn")
        self.assertEqual(self.browser.texts("h1"), ["There is nothing to compute."])


if __name__ == "__main__":
    COMMAND = sys.argv.pop(1)
    if CHROMIUM is None:
        print("Skipped: it needs `scripts/setup chromium-headless-shell`")
        sys.exit(77)
    unittest.main()
