"""Kernels that users write. Each peer gets its own library call where it has one."""

import math
from collections.abc import Callable
from typing import Any

from .common import PEER, Run, Workload, half, ints, loss_and_grad, normal, plain, to, uniform, vjp
from .common import SHRINK as S
from .library import cat, erf, index_add, log_softmax, pad, rsqrt, silu, softmax, xp

if PEER == "jax":
    import jax

    def gelu(x: Any) -> Any:
        return jax.nn.gelu(x, approximate=False)

    def normalised(x: Any, dims: Any) -> Any:
        x = to(x, "float32")
        return (x - x.mean(dims, keepdims=True)) * rsqrt(x.var(dims, keepdims=True) + 1e-5)

    def batch_norm(x: Any, w: Any, b: Any) -> Any:
        y = normalised(x, (0, 2, 3)) * w[:, None, None] + b[:, None, None]
        return to(jax.nn.relu(y), "bfloat16")

    def group_norm(x: Any, w: Any, b: Any) -> Any:
        y = normalised(x.reshape(len(x), 32, -1), 2).reshape(x.shape)
        return to(silu(y * w[:, None, None] + b[:, None, None]), "bfloat16")

    def max_pool(x: Any) -> Any:
        padding = ((0, 0), (0, 0), (1, 1), (1, 1))
        return jax.lax.reduce_window(x, -xp.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), padding)

    def embedding(table: Any, tokens: Any) -> Any:
        return table[tokens]

    def sort(x: Any) -> Any:
        return jax.lax.sort_key_val(x, jax.lax.broadcasted_iota("int32", x.shape, x.ndim - 1))
else:
    import torch.nn.functional as F

    def gelu(x: Any) -> Any:
        return F.gelu(x)

    def batch_norm(x: Any, w: Any, b: Any) -> Any:
        return F.relu(F.batch_norm(x, None, None, w, b, training=True))

    def group_norm(x: Any, w: Any, b: Any) -> Any:
        return silu(F.group_norm(x, 32, w.bfloat16(), b.bfloat16()))

    def max_pool(x: Any) -> Any:
        return F.max_pool2d(x, 3, 2, 1)

    def embedding(table: Any, tokens: Any) -> Any:
        return F.embedding(tokens, table)

    def sort(x: Any) -> Any:
        return x.sort(stable=True)


def rope(x: Any, cosines: Any, sines: Any) -> Any:
    a, b = x[..., :64], x[..., 64:]
    return cat([a * cosines - b * sines, a * sines + b * cosines], -1)


def swiglu(x: Any) -> Any:
    return silu(x[:, :5632]) * x[:, 5632:]


def distillation(student: Any, teacher: Any) -> Any:
    a = log_softmax(to(student, "float32") / 2, -1)
    b = log_softmax(to(teacher, "float32") / 2, -1)
    return (xp.exp(b) * (b - a)).sum()


def stencil(x: Any) -> Any:
    p, m = pad(x, (1,) * 6), slice(1, -1)
    neighbours = (
        p[:-2, m, m] + p[2:, m, m] + p[m, :-2, m] + p[m, 2:, m] + p[m, m, :-2] + p[m, m, 2:]
    )
    return x + 0.1 * (neighbours - 6 * x)


TAPS = [math.exp(-((k - 5) ** 2) / 4.5) / 3.759 for k in range(11)]


def blur(x: Any) -> Any:
    rows: Any = sum(x[..., k : x.shape[2] - 10 + k] * w for k, w in enumerate(TAPS))
    return sum(rows[:, k : x.shape[1] - 10 + k] * w for k, w in enumerate(TAPS))


def ssim(x: Any, y: Any) -> Any:
    mx, my = blur(x), blur(y)
    vx, vy, covariance = blur(x * x) - mx * mx, blur(y * y) - my * my, blur(x * y) - mx * my
    above = (2 * mx * my + 1e-4) * (2 * covariance + 9e-4)
    return (above / ((mx * mx + my * my + 1e-4) * (vx + vy + 9e-4))).mean()


def nbody(x: Any, y: Any) -> Any:
    d = y[None] - x[:, None]
    r = rsqrt((d * d).sum(2)[..., None] + 0.01)
    return (d * (r * r * r)).sum(1)


def cdf(x: Any) -> Any:
    return 0.5 * (1 + erf(x * 0.70710678))


def option_prices(spot: Any, volatility: Any, time: Any) -> Any:
    spread = volatility * xp.sqrt(time)
    d = (xp.log(spot) + (0.03 + 0.5 * volatility * volatility) * time) / spread
    return (spot * cdf(d) - xp.exp(-0.03 * time) * cdf(d - spread)).sum()


def message_passing(x: Any, sources: Any, targets: Any, weights: Any) -> Any:
    return index_add(xp.zeros_like(x), targets, x[sources] * weights)


def nucleus(x: Any) -> Any:
    values, indices = sort(-softmax(x, -1))
    return xp.where((-values).cumsum(1) < 0.9, -values, 0), indices


def with_channel_parameters(*shape: int) -> list[Any]:
    return [half(*shape), half(*shape), normal(shape[1]), normal(shape[1])]


HEADS = (16 // S, 2048, 16, 128)
FRAMES = (16 // S, 1080, 1920)
NODES, EDGES = 2**17 // S, 2**21 // S
MAKERS: dict[str, Callable[[], Run]] = {
    "rope_vjp": lambda: vjp(
        rope, 1, half(*HEADS), half(*HEADS), half(2048, 1, 64), half(2048, 1, 64)
    ),
    "swiglu_vjp": lambda: vjp(swiglu, 1, half(8192 // S, 5632), half(8192 // S, 11264)),
    "bias_gelu_vjp": lambda: vjp(
        lambda x, b: gelu(x + b), 2, half(16384 // S, 3072), half(16384 // S, 3072), half(3072)
    ),
    "batch_norm_vjp": lambda: vjp(batch_norm, 3, *with_channel_parameters(128 // S, 128, 56, 56)),
    "group_norm_vjp": lambda: vjp(group_norm, 3, *with_channel_parameters(32 // S, 320, 64, 64)),
    "max_pool_vjp": lambda: vjp(
        max_pool, 1, half(64 // S, 64, 56, 56), half(64 // S, 64, 112, 112)
    ),
    "distil_loss": lambda: loss_and_grad(
        distillation, 1, half(4096 // S, 32000), half(4096 // S, 32000)
    ),
    "stencil3d": lambda: plain(stencil, normal(256 // S, 512, 512)),
    "ssim_grad": lambda: loss_and_grad(ssim, 1, normal(*FRAMES), normal(*FRAMES)),
    "nbody": lambda: plain(nbody, normal(16384 // S, 3), normal(16384, 3)),
    "black_scholes": lambda: loss_and_grad(
        option_prices, 3, *(uniform(2**25 // S) + 0.5 for _ in range(3))
    ),
    "embedding_vjp": lambda: vjp(
        embedding, 1, normal(65536 // S, 768), normal(50257, 768), ints(50257, 65536 // S)
    ),
    "message_passing": lambda: plain(
        message_passing, normal(NODES, 64), ints(NODES, EDGES), ints(NODES, EDGES), normal(EDGES, 1)
    ),
    "deposit": lambda: plain(
        index_add, normal(2**20 // S), ints(2**20 // S, 2**24 // S), normal(2**24 // S)
    ),
    "sort_long": lambda: plain(sort, normal(2**24 // S)),
    "nucleus": lambda: plain(nucleus, normal(64 // S, 128256)),
}
ROWS = {name: Workload(make) for name, make in MAKERS.items()}
