#!/usr/bin/env python3
"""Times the workloads of lazyfuse_bench on PyTorch or JAX, and prints a JSON line for each.

usage: peers.py PEER DEVICE [WORKLOAD...]
PEER:   eager | compile | joint | jax
        compile = torch.compile on the forward pass, then autograd (what most users write)
        joint   = torch.compile over torch.func, so forward and backward are one graph
DEVICE: cuda | cpu     (on cpu the leading dimension is divided by 16)
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

if len(sys.argv) < 3:
    sys.exit(__doc__)
PEER, DEVICE = sys.argv[1:3]
if PEER not in ("eager", "compile", "joint", "jax") or DEVICE not in ("cuda", "cpu"):
    sys.exit(__doc__)
SHRINK = 1 if DEVICE == "cuda" else 16
BLOCK = [
    (768,),
    (768,),
    (768, 2304),
    (2304,),
    (768, 768),
    (768,),
    (768,),
    (768,),
    (768, 3072),
    (3072,),
    (3072, 768),
    (768,),
]
GPT2 = [(50257 // SHRINK, 768), (1024, 768), (768,), (768,)] + BLOCK * (12 if SHRINK == 1 else 1)

if PEER == "jax":
    import jax
    import jax.numpy as jnp
    import numpy as np

    KEYS = iter(jax.random.split(jax.random.key(0), 4096))

    def normal(*shape: int, dtype: str = "float32") -> Any:
        return (3 * jax.random.normal(next(KEYS), shape)).astype(dtype)

    def ints(high: int, *shape: int) -> Any:
        return jax.random.randint(next(KEYS), shape, 0, high)

    def huber(a: Any, b: Any) -> Any:
        d = jnp.abs(a - b)
        return jnp.where(d <= 1, 0.5 * d * d, d - 0.5).mean()

    def layer_norm(x: Any, w: Any, b: Any) -> Any:
        f = x.astype("float32")
        return (
            (f - f.mean(-1, keepdims=True)) * jax.lax.rsqrt(f.var(-1, keepdims=True) + 1e-5) * w + b
        ).astype(x.dtype)

    hardswish, smooth_l1, exp = jax.nn.hard_swish, huber, jnp.exp

    def softmax(x: Any) -> Any:
        return jax.nn.softmax(x)

    def pad(x: Any) -> Any:
        return jnp.pad(x, ((0, 0), (0, 0), (2, 2), (2, 2)), mode="edge")

    def cross_entropy(x: Any, y: Any) -> Any:
        return (jax.nn.logsumexp(x, -1) - jnp.take_along_axis(x, y[:, None], 1)[:, 0]).mean()

    def topk(x: Any) -> Any:
        return jax.lax.top_k(x, 16)

    def scatter_add(o: Any, i: Any, v: Any) -> Any:
        return o.at[i].add(v)

    def cumsum(x: Any) -> Any:
        return jnp.cumsum(x, -1)

    def transpose(x: Any) -> Any:
        return x.T

    def matmul(a: Any, b: Any) -> Any:
        return jnp.matmul(a, b, precision="highest")  # By default a GPU rounds them to TF32.

    def matmul_of_bytes(a: Any, b: Any) -> Any:
        return jnp.matmul(a, b.T, preferred_element_type="int32")

    def wait(out: Any) -> None:
        jax.block_until_ready(out)

    def plain(f: Callable[..., Any], *a: Any) -> Callable[[], Any]:
        g = jax.jit(f)
        return lambda: g(*a)

    def loss_and_grad(f: Callable[..., Any], n: int, *a: Any) -> Callable[[], Any]:
        return plain(jax.value_and_grad(f, argnums=tuple(range(n))), *a)

    def vjp(f: Callable[..., Any], dy: Any, *a: Any) -> Callable[[], Any]:
        def both(dy: Any, *a: Any) -> Any:
            y, back = jax.vjp(f, *a)
            return y, back(dy)

        return plain(both, dy, *a)

    def adamw() -> Callable[[], Any]:
        def update(p: Any, m: Any, v: Any, g: Any, t: Any) -> Any:
            m = [0.9 * a + 0.1 * b for a, b in zip(m, g, strict=True)]
            v = [0.999 * a + 0.001 * b * b for a, b in zip(v, g, strict=True)]
            return (
                [
                    w * (1 - 1e-5) - 1e-3 / (1 - 0.9**t) * a / (jnp.sqrt(b / (1 - 0.999**t)) + 1e-8)
                    for w, a, b in zip(p, m, v, strict=True)
                ],
                m,
                v,
            )

        step = jax.jit(update, donate_argnums=(0, 1, 2))
        g = [normal(*s) for s in GPT2]
        state = [[x + 1 for x in g], [x * 0 for x in g], [x * x for x in g]]

        def run() -> Any:
            state[:] = step(*state, g, np.float32(5))
            return state[0][0]

        return run
else:
    import torch
    import torch.nn.functional as F

    def normal(*shape: int, dtype: str = "float32") -> Any:
        return (3 * torch.randn(shape, device=DEVICE)).to(getattr(torch, dtype))

    def ints(high: int, *shape: int) -> Any:
        return torch.randint(high, shape, device=DEVICE, dtype=torch.int32)

    hardswish, huber, smooth_l1, exp = F.hardswish, F.huber_loss, F.smooth_l1_loss, torch.exp

    def softmax(x: Any) -> Any:
        return x.softmax(-1)

    def pad(x: Any) -> Any:
        return F.pad(x, (2, 2, 2, 2), mode="replicate")

    def layer_norm(x: Any, w: Any, b: Any) -> Any:
        return F.layer_norm(x, x.shape[-1:], w, b)

    def cross_entropy(x: Any, y: Any) -> Any:
        return F.cross_entropy(x, y.long())

    def topk(x: Any) -> Any:
        return x.topk(16)

    def scatter_add(o: Any, i: Any, v: Any) -> Any:
        return o.index_add(0, i, v)

    def cumsum(x: Any) -> Any:
        return x.cumsum(-1, dtype=x.dtype)

    def transpose(x: Any) -> Any:
        return x.T.contiguous()

    def matmul(a: Any, b: Any) -> Any:
        return a @ b

    def matmul_of_bytes(a: Any, b: Any) -> Any:
        return torch._int_mm(a, b.T)

    def wait(out: Any) -> None:
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    def jit(f: Callable[..., Any]) -> Any:
        return f if PEER == "eager" else torch.compile(f, dynamic=False)

    def plain(f: Callable[..., Any], *a: Any) -> Callable[[], Any]:
        g = jit(f)
        return lambda: g(*a)

    def loss_and_grad(f: Callable[..., Any], n: int, *a: Any) -> Callable[[], Any]:
        if PEER == "joint":
            return plain(torch.func.grad_and_value(f, argnums=tuple(range(n))), *a)
        g, leaves = jit(f), [x.requires_grad_() for x in a[:n]]
        return lambda: torch.autograd.grad(g(*a), leaves)

    def vjp(f: Callable[..., Any], dy: Any, *a: Any) -> Callable[[], Any]:
        def both(dy: Any, *a: Any) -> Any:
            y, back = torch.func.vjp(f, *a)
            return y, back(dy)

        if PEER == "joint":
            return plain(both, dy, *a)
        g, leaves = jit(f), [x.requires_grad_() for x in a]
        return lambda: torch.autograd.grad(g(*a), leaves, dy)

    def adamw() -> Callable[[], Any]:
        params = [normal(*s).requires_grad_() for s in GPT2]
        for p in params:
            p.grad = normal(*p.shape)
        step: Callable[[], Any] = torch.optim.AdamW(params, fused=True).step
        return step


def hash_chain(x: Any) -> Any:
    x = (x ^ (x >> 16)) * 0x045D9F3B
    x = (x ^ (x >> 16)) * 0x045D9F3B
    return (x ^ (x >> 16)) % 1009


@dataclass
class Workload:
    fewest_bytes: int
    make: Callable[[], Callable[[], Any]]
    flops: int = 0


N, B, R = 2**26 // SHRINK, 16 // SHRINK, 8192 // SHRINK
IMG, PADDED, M = B * 64 * 256 * 256, B * 64 * 260 * 260, R * 8192
SIDE = 4096 if SHRINK == 1 else 1024


def product(dtype: str, bytes_an_element: int) -> Workload:
    def make() -> Callable[[], Any]:
        a, b = (normal(SIDE, SIDE, dtype=dtype) for _ in range(2))
        return plain(matmul_of_bytes if dtype == "int8" else matmul, a, b)

    return Workload(bytes_an_element * SIDE**2, make, 2 * SIDE**3)


# These run only when they are named.
PRODUCTS = {
    f"matmul_{dtype}": product(dtype, size)
    for dtype, size in {
        "float64": 24,
        "float32": 12,
        "float16": 6,
        "bfloat16": 6,
        "int8": 6,
    }.items()
}
WORKLOADS = {
    "act_loss": Workload(
        12 * N, lambda: loss_and_grad(lambda x, t: huber(hardswish(x), t), 1, normal(N), normal(N))
    ),
    "act_pad_loss": Workload(
        8 * IMG + 4 * PADDED,
        lambda: loss_and_grad(
            lambda x, t: smooth_l1(pad(hardswish(x)), t),
            1,
            normal(B, 64, 256, 256),
            normal(B, 64, 260, 260),
        ),
    ),
    "pad_vjp": Workload(
        8 * IMG + 8 * PADDED, lambda: vjp(pad, normal(B, 64, 260, 260), normal(B, 64, 256, 256))
    ),
    "affine_act_vjp": Workload(
        8 * M,
        lambda: vjp(
            lambda x, w, b: hardswish(x * w + b),
            *(
                normal(*s, dtype="bfloat16")
                for s in [(2 * R, 4096), (2 * R, 4096), (4096,), (4096,)]
            ),
        ),
    ),
    "layer_norm_vjp": Workload(
        8 * M,
        lambda: vjp(
            layer_norm,
            *(
                normal(*s, dtype="bfloat16")
                for s in [(2 * R, 4096), (2 * R, 4096), (4096,), (4096,)]
            ),
        ),
    ),
    "softmax": Workload(8 * M, lambda: plain(softmax, normal(R, 8192))),
    "cross_entropy": Workload(
        8 * R * 50257, lambda: loss_and_grad(cross_entropy, 1, normal(R, 50257), ints(50257, R))
    ),
    "tile_maps": Workload(
        8 * M,
        lambda: plain(
            lambda x, r, c: exp((x - r) / 8) * c, normal(R, 8192), normal(R, 1), normal(1, 8192)
        ),
    ),
    "transpose": Workload(8 * M, lambda: plain(lambda x: transpose(hardswish(x)), normal(R, 8192))),
    "int_hash": Workload(8 * N, lambda: plain(hash_chain, ints(2**30, N))),
    "cumsum": Workload(8 * N, lambda: plain(lambda x: cumsum(x & 3), ints(2**30, N))),
    "argmax": Workload(4 * M, lambda: plain(lambda x: abs(x).argmax(-1), normal(R, 8192))),
    "topk": Workload(4 * M, lambda: plain(topk, normal(R, 8192))),
    "scatter_add": Workload(
        8 * N, lambda: plain(scatter_add, ints(1, 4096), ints(4096, N), ints(8, N))
    ),
    "matmul": PRODUCTS["matmul_float32"],
    "adamw": Workload(28 * sum(s[0] * (s[1] if s[1:] else 1) for s in GPT2), adamw),
    "small": Workload(
        12 * 1024,
        lambda: loss_and_grad(lambda x, t: huber(hardswish(x), t), 1, normal(1024), normal(1024)),
    ),
}


def seconds_per_call(run: Callable[[], Any], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        out = run()
    wait(out)
    return (time.perf_counter() - start) / calls


def measure(name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"peer": PEER, "device": DEVICE, "workload": name}
    try:
        workload = (WORKLOADS | PRODUCTS)[name]
        run = workload.make()
        row["first_ms"] = round(1e3 * seconds_per_call(run, 1), 1)
        calls = max(2, min(200, int(0.03 / seconds_per_call(run, 3))))
        median = statistics.median(seconds_per_call(run, calls) for _ in range(7))
        row["us"] = round(1e6 * median, 1)
        row["useful_gb_s"] = round(workload.fewest_bytes / median / 1e9, 1)
        if workload.flops:
            row["tflop_s"] = round(workload.flops / median / 1e12, 3)
    except Exception as error:  # noqa: BLE001 (a peer that cannot run a workload is a result too)
        row["error"] = repr(error)[:200]
    return row


for name in sys.argv[3:] or WORKLOADS:
    print(json.dumps(measure(name)), flush=True)
