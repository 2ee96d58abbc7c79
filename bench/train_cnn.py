#!/usr/bin/env python3
"""The model, the recipe and the output of examples/train_cnn.cc, in PyTorch."""

import argparse
import gzip
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

EPOCHS, BATCH, SIDE, MARGIN, LEARNING_RATE = 3, 100, 28, 2, 5e-3


def read_images(folder: Path, part: str) -> tuple[Tensor, Tensor]:
    def read(name: str, header: int) -> Tensor:
        data = gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes())
        return torch.frombuffer(bytearray(data), dtype=torch.uint8, offset=header)

    return read("images-idx3", 16).view(-1, SIDE, SIDE), read("labels-idx1", 8)


def random_images() -> tuple[Tensor, Tensor]:
    return (
        torch.randint(256, (100 * BATCH, SIDE, SIDE), dtype=torch.uint8),
        torch.randint(10, (100 * BATCH,), dtype=torch.uint8),
    )


def crop(pixels: Tensor, corners: Tensor) -> Tensor:
    steps = torch.arange(SIDE, device=pixels.device)
    rows = corners[:, 0, None, None] + steps[:, None]
    columns = corners[:, 1, None, None] + steps
    positions = (rows * (SIDE + 2 * MARGIN) + columns).flatten(1)
    return F.pad(pixels, [MARGIN] * 4).flatten(1).gather(1, positions).view_as(pixels)


def scaled(pixels: Tensor) -> Tensor:
    return pixels[:, None] / 128 - 0.5


def make_model() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in [(1, 16), (16, 32)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.Hardswish()]
    layers += [nn.Flatten(), nn.Linear(1568, 64), nn.Hardswish(), nn.Linear(64, 10)]
    return nn.Sequential(*layers)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--random", action="store_true", help="only time steps, on random images")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    options = parser.parse_args()
    device = options.device

    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False  # lazyfuse never rounds float32 factors.
    data = random_images() if options.random else read_images(options.data, "train")
    pixels, labels = (tensor.to(device) for tensor in data)
    model = make_model().to(device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def loss_of(batch: Tensor, corners: Tensor) -> Tensor:
        cropped = crop(pixels[batch], corners[batch])
        return F.cross_entropy(model(scaled(cropped)), labels[batch].long())

    forward = torch.compile(loss_of) if options.compile else loss_of
    steps = len(labels) // BATCH
    for epoch in range(EPOCHS):
        start = time.perf_counter()
        order = torch.randperm(len(labels), device=device)
        corners = torch.randint(2 * MARGIN + 1, (len(labels), 2), device=device)
        for step in range(steps):
            loss = forward(order[step * BATCH : (step + 1) * BATCH], corners)
            optimizer.zero_grad()
            loss.backward()
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - (epoch + step / steps) / EPOCHS)
            optimizer.step()
            if (step + 1) % 100 == 0:
                print(f"  step {step + 1} of {steps}: loss {loss.item():.2f}", flush=True)
        if device == "cuda":
            torch.cuda.synchronize()
        print(f"epoch {epoch + 1}: {1e3 * (time.perf_counter() - start) / steps:.2f} ms a step")

    if not options.random:
        pixels, labels = (tensor.to(device) for tensor in read_images(options.data, "t10k"))
        with torch.no_grad():
            guesses = torch.cat([model(scaled(part)).argmax(1) for part in pixels.split(BATCH)])
        print(f"accuracy: {100 * (guesses == labels).float().mean():.2f}%")


if __name__ == "__main__":
    main()
