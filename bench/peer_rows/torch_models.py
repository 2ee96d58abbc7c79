"""Layers and whole models, with PyTorch's best calls.

Those are fused attention, cuDNN with tuning on channels-last images, and the fused AdamW.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from .common import DEVICE, Function, Run, Workload, half, ints, jit, normal, vjp

GPU = DEVICE == "cuda"
torch.backends.cudnn.benchmark = True


def channels_last(x: Any) -> Any:
    return x.contiguous(memory_format=torch.channels_last)


def attention(q: Any, k: Any, v: Any) -> Any:
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def attention_vjp(*shape: int) -> Run:
    return vjp(attention, 3, *(half(*shape) for _ in range(4)))


def mlp_vjp() -> Run:
    def mlp(x: Any, w: Any, b: Any, v: Any, c: Any) -> Any:
        return F.linear(F.gelu(F.linear(x, w, b), approximate="tanh"), v, c) + x

    tokens = (16384 if GPU else 256, 768)
    shapes = [tokens, tokens, (3072, 768), (3072,), (768, 3072), (768,)]
    return vjp(mlp, 5, *(half(*shape) for shape in shapes))


def conv_vjp() -> Run:
    images = (128 if GPU else 2, 128, 28, 28)
    arguments = (channels_last(half(*shape)) for shape in [images, images, (128, 128, 3, 3)])
    return vjp(lambda x, w: F.conv2d(x, w, padding=1).relu(), 2, *arguments)


def training(loss: Function) -> Run:
    """A step of AdamW. `loss(take)` asks `take` for its parameters in order, by their shapes."""
    params: list[Any] = []

    def make(*shape: int) -> Any:
        value = 0.02 * normal(*shape)
        params.append(torch.nn.Parameter(channels_last(value) if len(shape) == 4 else value))
        return params[-1]

    def forward() -> Any:
        rest = list(params)
        return loss(lambda *shape: rest.pop(0))

    with torch.no_grad():
        loss(make)
    f, optimizer = jit(forward), torch.optim.AdamW(params, fused=True)

    def run() -> None:
        optimizer.zero_grad()
        f().backward()
        optimizer.step()

    return run


def gpt2_train() -> Run:
    batch, length = (16, 1024) if GPU else (1, 128)
    tokens, targets = ints(50257, batch, length).long(), ints(50257, batch * length).long()

    def loss(take: Function) -> Any:
        def norm(x: Any) -> Any:
            return F.layer_norm(x, (768,), take(768), take(768)).bfloat16()

        def dense(x: Any, outputs: int) -> Any:
            return F.linear(x, take(outputs, x.shape[-1]).bfloat16(), take(outputs).bfloat16())

        table = take(50304, 768)
        x = F.embedding(tokens, table) + take(length, 768)
        for _ in range(12 if GPU else 2):
            q, k, v = dense(norm(x), 2304).view(batch, length, 3, 12, 64).permute(2, 0, 3, 1, 4)
            x = x + dense(attention(q, k, v).transpose(1, 2).reshape(batch, length, 768), 768)
            x = x + dense(F.gelu(dense(norm(x), 3072), approximate="tanh"), 768)
        logits = F.linear(norm(x), table.bfloat16()).float()
        return F.cross_entropy(logits.view(batch * length, -1), targets)

    return training(loss)


def resnet50_train() -> Run:
    images = channels_last(half(128, 3, 224, 224) if GPU else normal(2, 3, 224, 224))
    labels = ints(1000, len(images)).long()

    def loss(take: Function) -> Any:
        def conv(x: Any, outputs: int, size: int, stride: int) -> Any:
            filters = take(outputs, x.shape[1], size, size).to(x.dtype)
            y = F.conv2d(x, filters, stride=stride, padding=size // 2)
            return F.batch_norm(y, None, None, take(outputs), take(outputs), training=True)

        x = F.max_pool2d(conv(images, 64, 7, 2).relu(), 3, 2, 1)
        for stage, blocks in enumerate([3, 4, 6, 3]):
            for block in range(blocks):
                width, stride = 64 << stage, 2 if stage and not block else 1
                y = conv(
                    conv(conv(x, width, 1, 1).relu(), width, 3, stride).relu(), 4 * width, 1, 1
                )
                x = (y + (x if block else conv(x, 4 * width, 1, stride))).relu()
        return F.cross_entropy((x.mean((2, 3)) @ take(2048, 1000).to(x.dtype)).float(), labels)

    return training(loss)


def llama_decode() -> Run:
    def weight(*shape: int) -> Any:
        return (0.02 * normal(*shape)).bfloat16()

    def new_layer() -> list[Any]:
        attending = [half(2048), weight(2560, 2048), weight(2048, 2048)]
        mixing = [half(2048), weight(11264, 2048), weight(2048, 5632)]
        return [*attending, *mixing, half(4, 512, 64), half(4, 512, 64)]

    layers = [new_layer() for _ in range(22 if GPU else 2)]
    table, head, final = weight(32000, 2048), weight(32000, 2048), half(2048)
    cosines, sines, position = half(512, 32), half(512, 32), torch.tensor([511], device=DEVICE)
    for x in [table, head, final, cosines, sines, position, *(x for each in layers for x in each)]:
        torch._dynamo.mark_static_address(x)

    def step(token: Any) -> Any:
        x, cos, sin = table[token], cosines[position], sines[position]
        for norm1, qkv, out, norm2, up, down, keys, values in layers:
            heads = F.linear(F.rms_norm(x, (2048,), norm1), qkv).view(40, 64)
            a, b = heads[:36, :32], heads[:36, 32:]
            turned = torch.cat([a * cos - b * sin, a * sin + b * cos], 1)
            keys[:, position], values[:, position] = turned[32:, None], heads[36:, None]
            scores = (turned[:32].view(4, 8, 64) @ keys.mT).float() * 0.125
            is_later = torch.arange(512, device=DEVICE) > position
            shares = scores.masked_fill(is_later, -torch.inf).softmax(-1).bfloat16()
            x = x + F.linear((shares @ values).view(1, -1), out)
            h = F.linear(F.rms_norm(x, (2048,), norm2), up)
            x = x + F.linear(F.silu(h[:, :5632]) * h[:, 5632:], down)
        return F.linear(F.rms_norm(x, (2048,), final), head).argmax(1)

    torch._inductor.config.coordinate_descent_tuning = GPU  # As gpt-fast does.
    f, token = jit(step), torch.tensor([1], device=DEVICE)

    def run() -> None:
        nonlocal token
        with torch.no_grad():
            token = f(token).clone()
        token.item()

    return run


def small_mlp_train() -> Run:
    x, y = normal(256, 16), normal(256, 1)

    def loss(take: Function) -> Any:
        h = x
        for outputs in (64, 64, 64, 1):
            h = h @ take(h.shape[1], outputs) + take(outputs)
            h = h.tanh() if outputs > 1 else h
        return F.mse_loss(h, y)

    return training(loss)


MAKERS: dict[str, Callable[[], Run]] = {
    "attention_64": lambda: attention_vjp(16 if GPU else 1, 12, 1024, 64),
    "attention_128": lambda: attention_vjp(*((2, 16) if GPU else (1, 1)), 4096, 128),
    "attention_op_64": lambda: attention_vjp(16 if GPU else 1, 12, 1024, 64),
    "attention_op_128": lambda: attention_vjp(*((2, 16) if GPU else (1, 1)), 4096, 128),
    "mlp": mlp_vjp,
    "conv3x3": conv_vjp,
    "gpt2_train": gpt2_train,
    "resnet50_train": resnet50_train,
    "llama_decode": llama_decode,
    "small_mlp_train": small_mlp_train,
}
ROWS = {name: Workload(make) for name, make in MAKERS.items()}
