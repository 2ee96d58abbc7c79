"""One name for each call that PyTorch and JAX spell differently, and small functions of them."""

from collections.abc import Sequence
from typing import Any

from .common import DEVICE, PEER, ints

xp: Any  # The module for the calls that they spell alike.

if PEER == "jax":
    import jax
    import jax.numpy as jnp

    xp = jnp
    cat, rsqrt, erf, detach = jnp.concatenate, jax.lax.rsqrt, jax.lax.erf, jax.lax.stop_gradient
    relu, leaky_relu, elu, silu = jax.nn.relu, jax.nn.leaky_relu, jax.nn.elu, jax.nn.silu
    sigmoid, softplus = jax.nn.sigmoid, jax.nn.softplus
    softmax, log_softmax = jax.nn.softmax, jax.nn.log_softmax

    def constant(values: Sequence[Any], dtype: str = "float32") -> Any:
        return jnp.array(values, dtype)

    def arange(stop: int) -> Any:
        return jnp.arange(stop, dtype="int32")

    def pad(x: Any, widths: Sequence[int], mode: str = "constant") -> Any:
        """The widths and the mode are as in PyTorch."""
        pairs = list(zip(widths[::2], widths[1::2], strict=True))
        pairs += [(0, 0)] * (x.ndim - len(pairs))
        return jnp.pad(x, pairs[::-1], "edge" if mode == "replicate" else mode)

    def unfold(x: Any, dim: int, size: int, step: int) -> Any:
        starts = jnp.arange(0, x.shape[dim] - size + 1, step)
        windows = x[(slice(None),) * dim + (starts[:, None] + jnp.arange(size),)]
        return jnp.moveaxis(windows, dim + 1, -1)

    def index_add(base: Any, index: Any, values: Any) -> Any:
        return base.at[index].add(values)

    def topk(x: Any, k: int) -> Any:
        return jax.lax.top_k(x, k)

    def median(x: Any) -> Any:
        """Along the last dim, whose extent is odd."""
        return jnp.sort(x)[..., x.shape[-1] // 2]

    def length(x: Any) -> Any:
        return jnp.linalg.norm(x, axis=-1, keepdims=True)
else:
    import torch
    import torch.nn.functional as F

    xp = torch
    cat, rsqrt, erf, detach = torch.cat, torch.rsqrt, torch.erf, torch.detach
    relu, leaky_relu, elu, silu = F.relu, F.leaky_relu, F.elu, F.silu
    sigmoid, softplus = torch.sigmoid, F.softplus
    softmax, log_softmax = torch.softmax, torch.log_softmax

    def constant(values: Sequence[Any], dtype: str = "float32") -> Any:
        return torch.tensor(values, dtype=getattr(torch, dtype), device=DEVICE)

    def arange(stop: int) -> Any:
        return torch.arange(stop, dtype=torch.int32, device=DEVICE)

    def pad(x: Any, widths: Sequence[int], mode: str = "constant") -> Any:
        if mode != "constant" and len(widths) == 2 * x.ndim:  # These modes need a leading dim.
            return F.pad(x[None], widths, mode)[0]
        return F.pad(x, widths, mode)

    def unfold(x: Any, dim: int, size: int, step: int) -> Any:
        return x.unfold(dim, size, step)

    def index_add(base: Any, index: Any, values: Any) -> Any:
        return base.index_add(0, index, values)

    def topk(x: Any, k: int) -> Any:
        return x.topk(k)

    def median(x: Any) -> Any:
        return x.median(-1).values

    def length(x: Any) -> Any:
        return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


def dot(a: Any, b: Any) -> Any:
    """Like `length` and `unit`, it takes vectors along the last dim, and keeps that dim."""
    return (a * b).sum(-1)[..., None]


def unit(x: Any) -> Any:
    return x / length(x)


def tap(images: Any, i: int, j: int, window: int) -> Any:
    """What the tap (i, j) of a square window sees. The height and the width are dims 1 and 2."""
    height, width = images.shape[1:3]
    return images[:, i : height - window + 1 + i, j : width - window + 1 + j]


def nearby(count: int, each: int) -> Any:
    """For each of `count` items, some of the 512 that follow it."""
    return (arange(count)[:, None] + 1 + ints(512, count, each)) % count
