#!/usr/bin/env python3
"""Times a token of GPT-2 in examples/gpt2 and in PyTorch, on the same random weights.

Both take the likeliest token, read it on the host, and keep keys and values in a cache that was
allocated beforehand. It needs PyTorch and NumPy, and nothing from the network.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from torch.nn import functional as F

LAYERS, HEADS, WIDTH, CAPACITY, VOCABULARY = 12, 12, 768, 1024, 50257
PROMPT = "abcdefgh"  # A token for each letter, whose number is its code.
WARM_TOKENS = 2  # As in the example.
Weights = dict[str, torch.Tensor]


def random_weights() -> Weights:
    torch.manual_seed(0)
    shapes: dict[str, tuple[int, ...]] = {"ln_f": (WIDTH,)}
    for layer in range(LAYERS):
        shapes |= {
            f"h.{layer}.ln_1": (WIDTH,),
            f"h.{layer}.attn.c_attn": (WIDTH, 3 * WIDTH),
            f"h.{layer}.attn.c_proj": (WIDTH, WIDTH),
            f"h.{layer}.ln_2": (WIDTH,),
            f"h.{layer}.mlp.c_fc": (WIDTH, 4 * WIDTH),
            f"h.{layer}.mlp.c_proj": (4 * WIDTH, WIDTH),
        }
    weights = {
        "wte.weight": 0.1 * torch.randn(VOCABULARY, WIDTH),
        "wpe.weight": torch.randn(CAPACITY, WIDTH),
    }
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = 0.02 * torch.randn(shape) + (len(shape) == 1)
        weights[f"{name}.bias"] = 0.02 * torch.randn(shape[-1])
    return weights


def write_model(folder: Path, weights: Weights) -> None:
    config = {"n_layer": LAYERS, "n_head": HEADS, "layer_norm_epsilon": 1e-5, "eos_token_id": -1}
    tokenizer = {"model": {"vocab": {letter: ord(letter) for letter in PROMPT}, "merges": []}}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    entries, end = {}, 0
    for name, x in weights.items():
        entries[name] = {"dtype": "F32", "shape": x.shape, "data_offsets": [end, end + x.nbytes]}
        end += x.nbytes
    header = json.dumps(entries).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for x in weights.values():
            file.write(x.numpy().data)


def feed(weights: Weights, cache: torch.Tensor, tokens: list[int], start: int) -> torch.Tensor:
    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return torch.addmm(weights[f"{name}.bias"], x, weights[f"{name}.weight"])

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        return F.layer_norm(x, (WIDTH,), weights[f"{name}.weight"], weights[f"{name}.bias"])

    count, end = len(tokens), start + len(tokens)
    x = F.embedding(torch.tensor(tokens, device=cache.device), weights["wte.weight"])
    x = x + weights["wpe.weight"][start:end]
    for layer in range(LAYERS):
        qkv = linear(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn")
        parts = qkv.view(1, count, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        cache[layer, ..., start:end, :] = parts[1:]
        keys, values = cache[layer, ..., :end, :]
        mixed = F.scaled_dot_product_attention(parts[0], keys, values, is_causal=count > 1)
        x = x + linear(mixed.transpose(1, 2).reshape(count, WIDTH), f"h.{layer}.attn.c_proj")
        hidden = linear(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc")
        x = x + linear(F.gelu(hidden, approximate="tanh"), f"h.{layer}.mlp.c_proj")
    return weights["wte.weight"] @ norm(x[-1], "ln_f")


def run_pytorch(weights: Weights, device: str, count: int) -> tuple[list[int], float]:
    cache = torch.zeros(LAYERS, 2, 1, HEADS, CAPACITY, WIDTH // HEADS, device=device)
    tokens, fed, seconds = [ord(letter) for letter in PROMPT], 0, []
    with torch.inference_mode():
        for _ in range(count):
            start = time.perf_counter()
            token = int(feed(weights, cache, tokens[fed:], fed).argmax())
            seconds.append(time.perf_counter() - start)
            fed = len(tokens)
            tokens.append(token)
    return tokens, 1000 * statistics.mean(seconds[WARM_TOKENS:])


def run_example(program: Path, folder: Path, device: str, count: int) -> tuple[list[int], float]:
    command = [str(program), str(folder), PROMPT, "--ids", f"--tokens={count}"]
    environment = os.environ | {"LAZYFUSE_DEVICE": device}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    print(done.stderr, end="", file=sys.stderr)
    figure = re.search(r"ms a token: (\S+)", done.stderr)
    if done.returncode != 0 or figure is None:
        sys.exit(f"{program} failed")
    return [int(token) for token in done.stdout.split()], float(figure[1])


def main() -> None:
    here = Path(__file__).resolve().parent
    bundled, built = here / "gpt2", here.parent / "build/examples/gpt2/gpt2"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--program", type=Path, default=bundled if bundled.exists() else built)
    options = parser.parse_args()
    if not WARM_TOKENS < options.tokens <= CAPACITY - len(PROMPT) or options.runs < 1:
        parser.error(f"needs {WARM_TOKENS + 1} to {CAPACITY - len(PROMPT)} tokens, and a run")
    if not options.program.is_file():
        parser.error(f"{options.program} is missing: run scripts/build gpt2")

    weights = random_weights()
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as name:
        write_model(Path(name), weights)
        weights = {name: x.to(options.device) for name, x in weights.items()}
        for _ in range(options.runs):
            ours.append(run_example(options.program, Path(name), options.device, options.tokens))
            theirs.append(run_pytorch(weights, options.device, options.tokens))
    for peer, runs in (("lazyfuse", ours), (f"PyTorch {torch.__version__}, eager", theirs)):
        times = [milliseconds for _, milliseconds in runs]
        print(f"{peer}: {statistics.median(times):.2f} ms a token, the median of", end=" ")
        print(", ".join(f"{each:.2f}" for each in times))
    if ours[0][0] != theirs[0][0]:
        sys.exit(f"The tokens differ:\n{ours[0][0]}\n{theirs[0][0]}")
    print(f"Both chose the same {options.tokens} tokens.")


if __name__ == "__main__":
    main()
