#!/usr/bin/env python3
"""Checks examples/resnet against timm, on the real weights.

It downloads the model (47 MB for the default) into the folder unless it is there. Run it with a
Python that has torch, torchvision and timm.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import timm
import torch
from PIL import Image

PROGRAM = Path(__file__).resolve().parents[1] / "build/examples/resnet/resnet"
FILES = ["config.json", "model.safetensors"]


def ours(folder: Path, photo: Path) -> dict[int, float]:
    """The five classes in order, with their chances in percent."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [str(PROGRAM), f"--output={scratch}/resnet.png", "--", str(folder), str(photo)]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    lines = re.findall(r"(\S+)%  class (\d+)", printed)
    return {int(number): float(chance) for chance, number in lines}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k")
    options = parser.parse_args()
    if not PROGRAM.is_file():
        parser.error(f"{PROGRAM} is missing: run scripts/build resnet")
    if not all((options.folder / name).exists() for name in FILES):
        huggingface_hub.snapshot_download(
            options.model, local_dir=options.folder, allow_patterns=FILES
        )
    model = timm.create_model(f"local-dir:{options.folder}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

    all_agree = True
    for photo in options.photos:
        with torch.inference_mode():
            best = model(prepare(Image.open(photo).convert("RGB"))[None])[0].softmax(0).topk(5)
        chances = [round(100 * chance, 2) for chance in best.values.tolist()]
        expected = dict(zip(best.indices.tolist(), chances, strict=True))
        found = ours(options.folder, photo)
        agree = list(found) == list(expected)
        print("ok:" if agree else "FAILED:", photo, f"\n  lazyfuse {found}\n  timm     {expected}")
        all_agree &= agree
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
