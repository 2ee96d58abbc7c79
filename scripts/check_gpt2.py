#!/usr/bin/env python3
"""Checks examples/gpt2 against the transformers package, on the real weights.

It downloads openai-community/gpt2 (550 MB) into the folder unless it is there. Run it with a Python
that has torch and transformers.
"""

import argparse
import itertools
import os
import re
import statistics
import subprocess
import sys
import tempfile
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
STEPS, RATE = 50, 1e-5
LESSON = "".join(PROMPTS) + " Tensors never change, and a run repeats: 3, 1, 4, 1, 5, 9, 2, 6."


def fine_tune(program: Path, folder: Path) -> tuple[list[float], bytes]:
    """The losses that the example reports, and its weights. Each batch is the whole lesson."""
    with tempfile.TemporaryDirectory() as name:
        text, result = Path(name) / "lesson.txt", Path(name) / "tuned"
        text.write_text(LESSON, encoding="utf-8")
        options = [f"--steps={STEPS}", f"--rate={RATE}", "--batch=1"]
        command = [str(program), str(folder), f"--train={text}", f"--save={result}", *options]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        losses = [float(loss) for loss in re.findall(r"loss (\S+),", report)]
        return losses, (result / "model.safetensors").read_bytes()


def losses_of_torch(model: torch.nn.Module, tokens: list[int]) -> list[float]:
    """As the example reports them: the first, and then the mean up to each tenth step."""
    text = torch.tensor([tokens])
    optimizer = torch.optim.AdamW(model.parameters())
    losses = []
    for step in range(1, STEPS + 1):
        optimizer.param_groups[0]["lr"] = RATE * min(10 * step / STEPS, 1.1 - step / STEPS)
        optimizer.zero_grad()
        loss = model(text, labels=text).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        losses.append(loss.item())
    ends = [0, 1, *range(10, STEPS + 1, 10)]
    return [statistics.mean(losses[start:end]) for start, end in itertools.pairwise(ends)]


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

    losses, weights = fine_tune(options.program, folder)
    check(fine_tune(options.program, folder)[1] == weights, f"the same bits after {STEPS} steps")
    theirs = losses_of_torch(model, tokenizer.encode(LESSON))
    print("losses:", losses, "and PyTorch's:", [round(loss, 3) for loss in theirs])
    apart = max(abs(a - b) for a, b in zip(losses, theirs, strict=True))
    check(apart < 0.01 and losses[-1] < losses[0] / 2, "the losses fall as PyTorch's do")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
