"""Runs examples/gpt2 on a tiny random model, beside a forward pass in NumPy that has no cache.

usage: gpt2_test.py GPT2
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import numpy as np
    from safetensors.numpy import save_file
except ImportError as error:
    print(f"Skipped: {error}. scripts/setup installs it.")
    sys.exit(77)

GPT2 = sys.argv.pop(1)
LAYERS, HEADS, WIDTH, CAPACITY = 2, 2, 64, 512
VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
OTHERS = [byte for byte in range(256) if byte not in VISIBLE]
# A byte's token is its value. Ġ is the space.
TOKENS = [chr(byte if byte in VISIBLE else 0x100 + OTHERS.index(byte)) for byte in range(256)]
MERGES = ["b c", "a b", ["Ġ", "a"], "Ġa bc", "c 1", "' s", "Ã ©", "c Ã©", "Ġ Ġ"]
TOKENS += ["".join(merge).replace(" ", "") for merge in MERGES] + ["<|endoftext|>"]


def random_weights():
    normal = np.random.default_rng(0).standard_normal
    shapes = {"wte": (len(TOKENS), WIDTH), "wpe": (CAPACITY, WIDTH), "ln_f": (WIDTH,)}
    for h in (f"h.{layer}" for layer in range(LAYERS)):
        shapes |= {f"{h}.ln_1": (WIDTH,), f"{h}.ln_2": (WIDTH,)}
        shapes |= {f"{h}.attn.c_attn": (WIDTH, 3 * WIDTH), f"{h}.attn.c_proj": (WIDTH, WIDTH)}
        shapes |= {f"{h}.mlp.c_fc": (WIDTH, 4 * WIDTH), f"{h}.mlp.c_proj": (4 * WIDTH, WIDTH)}
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = normal(shape, np.float32) * (0.2 if len(shape) == 2 else 1)
        weights[f"{name}.bias"] = normal(shape[-1], np.float32) * 0.1
    return weights


def logits_of(weights, tokens):
    def linear(x, name):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(x, name):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    count = len(tokens)
    x = weights["wte.weight"][tokens].astype(float) + weights["wpe.weight"][:count]
    for h in (f"h.{layer}" for layer in range(LAYERS)):
        qkv = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn")
        q, k, v = qkv.reshape(count, 3, HEADS, -1).transpose(1, 2, 0, 3)
        shares = np.tril(np.exp(q @ k.mT / np.sqrt(WIDTH / HEADS)))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        x += linear(mixed.transpose(1, 0, 2).reshape(count, WIDTH), f"{h}.attn.c_proj")
        y = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        y *= 0.5 + 0.5 * np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))
        x += linear(y, f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ weights["wte.weight"].T


class Gpt2Test(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.weights = random_weights()
        prefixed = {f"transformer.{name}": x for name, x in self.weights.items()}
        save_file(prefixed, self.folder / "model.safetensors")
        model = {"vocab": {token: i for i, token in enumerate(TOKENS)}, "merges": MERGES}
        (self.folder / "tokenizer.json").write_text(json.dumps({"model": model}))
        self.configure(eos_token_id=-1)

    def configure(self, **more):
        config = {"n_layer": LAYERS, "n_head": HEADS, "layer_norm_epsilon": 1e-5}
        (self.folder / "config.json").write_text(json.dumps(config | more))

    def run_gpt2(self, *arguments):
        cache = {"LAZYFUSE_CACHE": "1", "LAZYFUSE_CACHE_DIR": str(self.folder / "cache")}
        command = [GPT2, self.folder, *arguments]
        return subprocess.run(command, env=os.environ | cache, capture_output=True, check=False)

    def ids(self, *arguments):
        done = self.run_gpt2("--ids", *arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.report = done.stderr.decode()
        return [int(token) for token in done.stdout.split()]

    def test_greedy_tokens_without_copies_or_many_kernels(self):
        tokens = self.ids("hello", "--tokens=140")
        self.assertEqual(len(tokens), 145)
        self.assertGreater(len(set(tokens)), 20)
        self.assertEqual(tokens[5:], logits_of(self.weights, tokens[:-1])[4:].argmax(-1).tolist())
        figures = {name: float(value) for name, value in re.findall(r"  (.+): (\S+)", self.report)}
        self.assertLessEqual(figures["kernels compiled"], 20)
        spare = figures["most bytes beyond the weights and the cache"]
        self.assertLess(spare, CAPACITY * WIDTH * 4)

        self.configure(eos_token_id=tokens[6])
        self.assertEqual(self.ids("hello"), tokens[: tokens.index(tokens[6], 5)])
        self.assertNotEqual(self.ids("hello", "--tokens=1", "--temperature=100"), tokens[:6])

    def test_tokenizer(self):
        text = "abc abc1's  cé<|endoftext|>  "
        pieces = ["a", "bc", "Ġabc", "1", "'s", "Ġ", "Ġ", "cÃ©", "<|endoftext|>", "ĠĠ"]
        self.assertEqual([TOKENS[i] for i in self.ids(text, "--tokens=0")], pieces)
        text = "".join(map(chr, range(1, 0x180))) + "🙂"
        for part in (text[:200], text[200:]):
            self.assertEqual(self.run_gpt2(part, "--tokens=0").stdout, part.encode() + b"\n")

    def train(self, text, name, *arguments):
        (self.folder / "text.txt").write_bytes(text)
        result = self.folder / name
        done = self.run_gpt2("--train", self.folder / "text.txt", "--save", result, *arguments)
        return done, re.findall(r"loss (\S+),", done.stderr.decode())

    def test_first_loss_is_that_of_the_text(self):
        text = b"the quick red fox"
        done, losses = self.train(text, "tuned", "--steps=1", "--batch=2")
        self.assertEqual(done.returncode, 0, done.stderr)
        logits = logits_of(self.weights, list(text[:-1]))
        chosen = logits[np.arange(len(text) - 1), list(text[1:])]
        expected = np.mean(np.log(np.exp(logits).sum(-1)) - chosen)
        self.assertAlmostEqual(float(losses[0]), expected, delta=2e-3)

    def test_learns_a_text_however_it_was_saved(self):
        text = b"one, two,\nthree\n" * 20
        options = ["--steps=150", "--batch=4", "--length=32", "--rate=0.01"]
        _, losses = self.train(text, "plain", *options)
        self.assertLess(float(losses[-1]), float(losses[0]) / 20)
        self.train(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"), "windows", *options)
        plain, windows = (self.folder / name / "model.safetensors" for name in ("plain", "windows"))
        self.assertEqual(plain.read_bytes(), windows.read_bytes())
        self.folder /= "plain"
        self.assertEqual(self.run_gpt2("one, t", "--tokens=20").stdout, text[:26] + b"\n")

    def test_trains_in_bfloat16(self):
        _, losses = self.train(
            b"one, two. " * 20, "tuned", "--steps=30", "--rate=.01", "--bfloat16"
        )
        self.assertLess(float(losses[-1]), float(losses[0]) / 2)

    def test_bad_training_names_its_cause_and_loses_nothing(self):
        before = (self.folder / "model.safetensors").read_bytes()
        for cause, text, name, *arguments in [
            ("text.txt: the text is not UTF-8", b"caf\xe9", "tuned"),
            ("text.txt: the text is not UTF-8", "hello".encode("utf-16-le"), "tuned"),
            ("text.txt has fewer than 2 tokens", b"", "tuned"),
            ("the model's 512", b"hello", "tuned", "--length=513"),
            ("holds a model already", b"hello", "."),
            ("Not a directory", b"hello", "text.txt/tuned"),
        ]:
            done, losses = self.train(text, name, *arguments)
            self.assertEqual((done.returncode, losses), (1, []))
            self.assertIn(cause, done.stderr.decode())
        self.assertEqual((self.folder / "model.safetensors").read_bytes(), before)

        self.weights["ln_f.bias"][0] = np.nan
        save_file(self.weights, self.folder / "model.safetensors")
        self.assertIn("no longer finite", self.train(b"hello", "tuned")[0].stderr.decode())
        self.assertFalse((self.folder / "tuned/model.safetensors").exists())

    def test_bad_input_names_its_cause(self):
        def expect(cause, *arguments):
            done = self.run_gpt2(*arguments)
            self.assertEqual((done.returncode, done.stdout), (1, b""))
            self.assertIn(cause, done.stderr.decode())

        expect("not UTF-8", b"caf\xe9")
        expect("would pass the model's 512", "x", "--tokens=512")
        (self.folder / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
        expect("Git LFS pointer")
        self.configure()
        expect("eos_token_id")
        (self.folder / "config.json").unlink()
        expect("cannot open")


if __name__ == "__main__":
    unittest.main()
