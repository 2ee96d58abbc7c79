"""The code blocks of the documentation."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]


class Block(NamedTuple):
    language: str
    text: str
    line: int


def blocks(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [
        Block(found[1], found[2], text.count("\n", 0, found.start(2)) + 1)
        for found in re.finditer(r"^```(\w+)\n(.*?)^```$", text, re.MULTILINE | re.DOTALL)
    ]


def matches(printed, shown):
    """Whether a program printed the lines that are shown.

    In a line, ... stands for anything. A line of [...] alone stands for any number of lines.
    """

    def pattern(line):
        if line == "[...]":
            return r"(?:.*\n)*?"
        return ".*".join(map(re.escape, line.split("..."))) + "\n"

    lines = "".join(f"{line}\n" for line in printed.splitlines())
    return re.fullmatch("".join(map(pattern, shown.splitlines())), lines) is not None


def first_block(page, language):
    return next(block.text for block in blocks(page) if block.language == language)


def program_of(page):
    """Blocks that begin with an #include or a struct go before main, and the others into it."""
    before, inside = [], []
    for block in blocks(page):
        if block.language == "cpp":
            place = before if block.text.startswith(("#include", "struct")) else inside
            place.append(f'#line {block.line} "{page}"\n{block.text}')
    return "".join([*before, "int main() {\n", *inside, "}\n"])
