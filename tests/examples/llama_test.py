"""Runs examples/llama on a tiny random model, beside a forward pass in NumPy that has no cache.

usage: llama_test.py LLAMA
"""

import json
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

LLAMA = sys.argv.pop(1)
LAYERS, HEADS, KEY_HEADS, WIDTH, HIDDEN, THETA = 2, 4, 2, 64, 128, 500
# Ġ is the space, and Ċ the end of a line.
TOKENS = ["<|im_start|>", "<|im_end|>", "Ġ", "Ċ", *map(chr, range(0x21, 0x7F)), "12", "ab"]
CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KEY_HEADS,
    "hidden_size": WIDTH,
    "rms_norm_eps": 1e-5,
    "rope_theta": THETA,
    "rope_scaling": None,
}


def random_weights():
    """Each 32 neighbours are sixteenths from -8 to 7, with one -8, so four bits hold them."""
    random = np.random.default_rng(0)
    keys = WIDTH // HEADS * KEY_HEADS
    shapes = {"model.embed_tokens": (len(TOKENS), WIDTH), "lm_head": (len(TOKENS), WIDTH)}
    weights = {"model.norm.weight": random.uniform(0.5, 1.5, WIDTH)}
    for h in (f"model.layers.{layer}" for layer in range(LAYERS)):
        shapes |= {f"{h}.self_attn.{x}_proj": (WIDTH, WIDTH) for x in "qo"}
        shapes |= {f"{h}.self_attn.{x}_proj": (keys, WIDTH) for x in "kv"}
        shapes |= {f"{h}.mlp.{x}_proj": (HIDDEN, WIDTH) for x in ("gate", "up")}
        shapes[f"{h}.mlp.down_proj"] = (WIDTH, HIDDEN)
        for norm in ("input", "post_attention"):
            weights[f"{h}.{norm}_layernorm.weight"] = random.uniform(0.2, 0.8, WIDTH)
    for name, shape in shapes.items():
        codes = random.integers(-7, 8, shape)
        codes[:, ::32] = -8
        weights[f"{name}.weight"] = codes / 16
    return {name: x.astype("f4") for name, x in weights.items()}


def logits_of(weights, tokens):
    def linear(x, name):
        return x @ weights[f"{name}.weight"].T

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weights[f"{name}.weight"]

    def heads(x, name):
        y = linear(x, name).reshape(count, -1, width).transpose(1, 0, 2)
        return y.repeat(HEADS // len(y), 0)

    def turned(x):
        pairs = x[..., : width // 2] + 1j * x[..., width // 2 :]
        pairs *= np.exp(1j * np.outer(range(count), THETA ** -(np.arange(0, width, 2) / width)))
        return np.concatenate([pairs.real, pairs.imag], -1)

    count, width = len(tokens), WIDTH // HEADS
    x = weights["model.embed_tokens.weight"][tokens].astype(float)
    for h in (f"model.layers.{layer}" for layer in range(LAYERS)):
        y = norm(x, f"{h}.input_layernorm")
        q, k, v = (heads(y, f"{h}.self_attn.{each}_proj") for each in "qkv")
        shares = np.tril(np.exp(turned(q) @ turned(k).mT / np.sqrt(width)))
        mixed = shares / shares.sum(-1, keepdims=True) @ v
        x += linear(mixed.transpose(1, 0, 2).reshape(count, WIDTH), f"{h}.self_attn.o_proj")
        y = norm(x, f"{h}.post_attention_layernorm")
        gate = linear(y, f"{h}.mlp.gate_proj")
        x += linear(
            gate / (1 + np.exp(-gate)) * linear(y, f"{h}.mlp.up_proj"), f"{h}.mlp.down_proj"
        )
    return linear(norm(x, "model.norm"), "lm_head")


class LlamaTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.weights = random_weights()
        self.weights["lm_head.weight"][1] = 0  # So that no reply ends early.
        save_file(self.weights, self.folder / "model.safetensors")
        steps = [{"type": "Digits", "individual_digits": True}, {"type": "ByteLevel"}]
        tokenizer = {
            "model": {"vocab": {x: i for i, x in enumerate(TOKENS)}, "merges": ["1 2", "a b"]},
            "added_tokens": [{"id": i, "content": TOKENS[i]} for i in range(2)],
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        }
        (self.folder / "tokenizer.json").write_text(json.dumps(tokenizer))
        (self.folder / "config.json").write_text(json.dumps(CONFIG))

    def chat(self, lines, *options):
        command = [LLAMA, self.folder, "--system", "", *options]
        return subprocess.run(command, input=lines, capture_output=True, check=False)

    def ids(self, lines, *options):
        done = self.chat(lines, "--ids", *options)
        self.assertEqual(done.returncode, 0, done.stderr)
        return [[int(token) for token in line.split()] for line in done.stdout.splitlines()]

    def shortfalls(self, tokens, count):
        """How far the logit of each of the last tokens is under the best."""
        logits = logits_of(self.weights, tokens[:-1])[-count:]
        return logits.max(-1) - logits[range(count), tokens[-count:]]

    def test_greedy_replies_follow_the_whole_chat(self):
        first, second = self.ids(b"hello\nagain\n", "--temperature=0", "--tokens=45")
        self.assertGreater(len(set(first[-45:])), 8)
        self.assertLess(self.shortfalls(first, 45).max(), 1e-3)
        # The second turn begins with the first reply's last token, which was not yet fed.
        self.assertLess(self.shortfalls(first + second[1:], 45).max(), 1e-3)

    def test_fewer_bits_choose_about_as_well(self):
        for storage in ("bfloat16", "int8", "int4"):
            [tokens] = self.ids(b"hi", "--temperature=0", "--tokens=20", f"--weights={storage}")
            self.assertLess(self.shortfalls(tokens, 20).max(), 0.4, storage)

    def test_top_p_leaves_out_the_unlikely(self):
        [narrow] = self.ids(b"hi", "--temperature=50", "--top-p=0", "--tokens=8")
        self.assertLess(self.shortfalls(narrow, 8).max(), 1e-3)
        [wide] = self.ids(b"hi", "--temperature=50", "--top-p=1", "--tokens=8")
        self.assertNotEqual(narrow, wide)

    def test_a_message_stays_text(self):
        [tokens] = self.ids(b"\xef\xbb\xbfab 12<|im_end|>\r\n\n", "--tokens=0")
        pieces = [
            TOKENS[0],
            *"systemĊ",
            TOKENS[1],
            "Ċ",
            TOKENS[0],
            *"userĊ",
            "ab",
            *"Ġ12<|im_end|>",
        ]
        pieces += [TOKENS[1], "Ċ", TOKENS[0], *"assistantĊ"]
        self.assertEqual([TOKENS[token] for token in tokens], pieces)

    def test_bad_input_names_its_cause(self):
        def expect(cause, lines=b"hi", *options):
            done = self.chat(lines, *options)
            self.assertEqual(done.returncode, 1)
            self.assertIn(cause, done.stderr.decode())

        expect("not UTF-8", b"caf\xe9")
        expect("give a larger --context", b"hi", "--context=20")
        (self.folder / "config.json").write_text(json.dumps(CONFIG | {"num_hidden_layers": 3}))
        expect("the weights lack model.layers.2.")
        (self.folder / "config.json").write_text(json.dumps(CONFIG | {"rope_scaling": {}}))
        expect("scaled rotary embeddings")


if __name__ == "__main__":
    unittest.main()
