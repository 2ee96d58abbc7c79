#!/usr/bin/env python3
"""Checks examples/gpt2 against the transformers package, on the real weights.

It downloads openai-community/gpt2 (550 MB) into the folder unless it is there. Run it with a Python
that has torch and transformers.
"""

import argparse
import os
import re
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import torch
import transformers

FILES = ["config.json", "tokenizer.json", "model.safetensors"]
PROMPTS = [
    "The best way to learn a new language is",
    "In 1969, Zoë wrote:\n\n  “東京 isn't far” 🙂, and",
    "def main():",
]
AWKWARD_TEXT = (
    "I'll say it's DON'T  two\tspaces \n\n next\r\n3.14159 ١٢٣ ½ naïve e\u0301 Привет שלום 👩‍👩‍👧"
    " \u00a0\u2003\u00ad\u0085\x7f\x1f aaaaaaa ----- a <|endoftext|> b<|endoftext|>   "
)


def main() -> None:
    built = Path(__file__).resolve().parents[1] / "build/examples/gpt2/gpt2"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", type=Path, default=built)
    options = parser.parse_args()
    folder: Path = options.folder
    if not options.program.is_file():
        parser.error(f"{options.program} is missing: run scripts/build gpt2")
    if not all((folder / name).exists() for name in FILES):
        huggingface_hub.snapshot_download(
            "openai-community/gpt2", local_dir=folder, allow_patterns=FILES
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    failures = []

    def check(holds: bool, claim: str) -> None:
        print("ok:" if holds else "FAILED:", claim, flush=True)
        if not holds:
            failures.append(claim)

    def generate(prompt: str, count: int) -> tuple[list[int], str]:
        done = subprocess.run(
            [options.program, "--ids", f"--tokens={count}", "--", folder, prompt],
            env=os.environ | {"LAZYFUSE_CACHE": "0"},  # So that every kernel counts as compiled.
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode != 0:
            sys.exit(done.stderr)
        return [int(token) for token in done.stdout.split()], done.stderr

    check(generate(AWKWARD_TEXT, 0)[0] == tokenizer.encode(AWKWARD_TEXT), "awkward text's tokens")
    for prompt in PROMPTS:
        given = torch.tensor([tokenizer.encode(prompt)])
        expected = model.generate(given, max_new_tokens=50, do_sample=False)[0].tolist()
        check(generate(prompt, 50)[0] == expected, f"50 greedy tokens after {prompt!r}")

    tokens, report = generate(PROMPTS[0], 1000)
    print(report, end="")
    figures = {name: float(value) for name, value in re.findall(r"  (.+): (\S+)", report)}
    start = len(tokenizer.encode(PROMPTS[0]))
    with torch.inference_mode():
        likeliest = model(torch.tensor([tokens[:-1]])).logits[0, start - 1 :].argmax(-1).tolist()
    check(len(likeliest) == 1000 and tokens[start:] == likeliest, "1000 greedy tokens")
    check(figures["kernels compiled"] <= 20, "at most 20 kernels compiled after the second token")
    one_cache = model.config.n_positions * model.config.n_embd * 4
    spare = figures["most bytes beyond the weights and the cache"]
    check(spare < one_cache, "never room for a copy of one layer's keys")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
