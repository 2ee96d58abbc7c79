"""Runs examples/resnet on a tiny random model, beside a forward pass in NumPy.

usage: resnet_test.py RESNET
"""

import json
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

RESNET = sys.argv.pop(1)
SIDE, CHANNELS, CLASSES = 64, 4, 9
MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]


def windows(x, size, stride, fill):
    padded = np.pad(x, [(0, 0), *[(size // 2, size // 2)] * 2], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    return every[:, ::stride, ::stride]


def random_model(image):
    """Weights, with blocks of two convolutions and of three, and the chances that they give."""
    random = np.random.default_rng(0)
    weights = {}

    def filtered(x, conv, norm, size, stride=1):
        w = random.normal(0, 1 / size / len(x) ** 0.5, (CHANNELS, len(x), size, size))
        parts = random.uniform(0.5, 1.5, (4, CHANNELS)) - [[0], [0.8], [1], [0]]
        weights[f"{conv}.weight"] = w
        for name, part in zip(
            ("weight", "bias", "running_mean", "running_var"), parts, strict=True
        ):
            weights[f"{norm}.{name}"] = part
        scale, bias, mean, variance = parts[..., None, None]
        y = np.einsum("cyxij,ocij->oyx", windows(x, size, stride, 0), w)
        return (y - mean) / np.sqrt(variance + 1e-5) * scale + bias

    x = filtered(((image / 255 - MEAN) / STD).transpose(2, 0, 1), "conv1", "bn1", 7, 2).clip(0)
    x = windows(x, 3, 2, -np.inf).max((3, 4))
    for block, stride in (("1.0", 1), ("1.1", 1), ("2.0", 2), ("3.0", 2), ("4.0", 2)):
        b, y = f"layer{block}.", x
        layers = [(1, 1), (3, stride), (1, 1)] if block == "3.0" else [(3, stride), (3, 1)]
        for n, (size, step) in enumerate(layers, 1):
            y = filtered(y if n == 1 else y.clip(0), f"{b}conv{n}", f"{b}bn{n}", size, step)
        if stride == 2:
            x = filtered(x, f"{b}downsample.0", f"{b}downsample.1", 1, 2)
        x = (x + y).clip(0)
    weights["fc.weight"] = random.normal(0, 0.3, (CLASSES, CHANNELS))
    weights["fc.bias"] = random.normal(0, 0.3, CLASSES)
    odds = np.exp(weights["fc.weight"] @ x.mean((1, 2)) + weights["fc.bias"])
    return {name: w.astype("f4") for name, w in weights.items()}, odds / odds.sum()


class ResnetTest(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        photo = np.random.default_rng(1).integers(0, 256, (SIDE, SIDE + 20, 3), "u1")
        self.photo = self.folder / "photo.ppm"
        self.photo.write_bytes(f"P6 {SIDE + 20} {SIDE} 255 ".encode() + photo.tobytes())
        weights, self.chances = random_model(photo[:, 10:-10])
        save_file(weights, self.folder / "model.safetensors")
        config = {"input_size": [3, SIDE, SIDE], "crop_pct": 1, "interpolation": "bicubic"}
        config = {"pretrained_cfg": config | {"mean": MEAN, "std": STD}}
        (self.folder / "config.json").write_text(json.dumps(config))

    def classify(self, *arguments):
        command = [RESNET, self.folder, *arguments]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def test_five_classes_with_their_names_and_a_picture(self):
        names = {"id2label": {str(n): f"kind{n}" for n in range(CLASSES)}}
        (self.folder / "names.json").write_text(json.dumps(names))
        done = self.classify(self.photo, "--labels=names.json")
        self.assertEqual(done.returncode, 0, done.stderr)
        rows = np.array(re.findall(r"(\S+)%  class (\d+)  kind\2", done.stdout), float)
        best = np.argsort(-self.chances)[:5]
        self.assertEqual(rows[:, 1].tolist(), best.tolist())
        np.testing.assert_allclose(rows[:, 0], 100 * self.chances[best], atol=0.011)
        size = np.frombuffer((self.folder / "resnet.png").read_bytes()[16:24], ">u4")
        self.assertEqual(size.tolist(), [2 * SIDE, SIDE])

    def test_bad_input_names_its_cause(self):
        self.assertIn("no such file", self.classify("missing.jpg").stderr)
        self.assertIn("id2label", self.classify(self.photo, "--labels=config.json").stderr)


if __name__ == "__main__":
    unittest.main()
