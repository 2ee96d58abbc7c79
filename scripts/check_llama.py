#!/usr/bin/env python3
"""Checks examples/llama against the transformers package, and times a token of both on the CPU.

It downloads HuggingFaceTB/SmolLM2-135M-Instruct (270 MB) into the folder unless it is there. Run it
with a Python that has torch and transformers.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

PROGRAM = Path(__file__).resolve().parents[1] / "build/examples/llama/llama"
FILES = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
SYSTEM = "You are a helpful assistant."
MESSAGES = [
    "Explain how a compiler works.",
    "Write a long story about Zoë, who moves to 東京 🙂",
    "Write a Python class for a queue, with comments.",
]
TOKENS = 50
RUNS = 5


def ours(folder: Path, message: str, weights: str) -> tuple[list[int], float]:
    """The tokens of the prompt and the reply, and the median milliseconds of one."""
    options = ["--ids", "--temperature=0", f"--tokens={TOKENS}", f"--weights={weights}"]
    done = subprocess.run(
        [PROGRAM, folder, "--system", SYSTEM, *options],
        input=message,
        env=os.environ | {"LAZYFUSE_DEVICE": "cpu"},
        capture_output=True,
        text=True,
        check=False,
    )
    figure = re.search(r"\[(\S+) ms a token", done.stderr)
    if done.returncode != 0 or figure is None:
        sys.exit(done.stderr)
    return [int(token) for token in done.stdout.split()], float(figure[1])


def theirs(model: Any, tokenizer: Any, message: str) -> tuple[list[int], float]:
    turns = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": message}]
    text = tokenizer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    tokens = tokenizer.encode(text)
    unfed, cache, seconds = list(tokens), None, []
    with torch.inference_mode():
        for _ in range(TOKENS):
            start = time.perf_counter()
            result = model(torch.tensor([unfed]), past_key_values=cache, logits_to_keep=1)
            unfed, cache = [int(result.logits[0, -1].argmax())], result.past_key_values
            seconds.append(time.perf_counter() - start)
            tokens += unfed
    return tokens, 1000 * statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    if not PROGRAM.is_file():
        parser.error(f"{PROGRAM} is missing: run scripts/build llama")
    if not all((folder / name).exists() for name in FILES):
        huggingface_hub.snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=folder, allow_patterns=FILES
        )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    models = {
        dtype: transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)
        for dtype in ("float32", "bfloat16")
    }

    for message in MESSAGES:
        expected, _ = theirs(models["float32"], tokenizer, message)
        found, _ = ours(folder, message, "float32")
        if found != expected:
            sys.exit(f"The tokens after {message!r} differ:\n{found}\n{expected}")
        print(f"ok: {TOKENS} greedy tokens after {message!r}", flush=True)

    times: dict[str, list[float]] = {}
    for _ in range(RUNS):  # They take turns, since a machine's speed drifts.
        for weights in ("float32", "bfloat16", "int8", "int4"):
            found_time = ours(folder, MESSAGES[0], weights)[1]
            times.setdefault(f"lazyfuse, {weights}", []).append(found_time)
        for dtype, model in models.items():
            their_time = theirs(model, tokenizer, MESSAGES[0])[1]
            times.setdefault(f"transformers, {dtype}", []).append(their_time)
    for name, runs in times.items():
        print(f"{name}: {statistics.median(runs):.1f} ms a token")


if __name__ == "__main__":
    main()
