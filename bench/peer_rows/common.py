"""What the sets share: the peer and the device that peers.py was started with, and their calls."""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

PEER, DEVICE = sys.argv[1:3]
SHRINK = 1 if DEVICE == "cuda" else 16

Function = Callable[..., Any]
Run = Callable[[], Any]


@dataclass
class Workload:
    make: Callable[[], Run]
    flops: int = 0
    has_doubles: bool = False


if PEER == "jax":
    import jax

    KEYS = iter(jax.random.split(jax.random.key(0), 4096))

    def normal(*shape: int) -> Any:
        return jax.random.normal(next(KEYS), shape)

    def uniform(*shape: int) -> Any:
        return jax.random.uniform(next(KEYS), shape)

    def ints(high: int, *shape: int) -> Any:
        return jax.random.randint(next(KEYS), shape, 0, high)

    def to(x: Any, dtype: str) -> Any:
        return x.astype(dtype)

    def precision(workload: Workload) -> Any:
        """A context for a row. JAX has float64 only on request, which also widens its defaults."""
        return jax.enable_x64(True) if workload.has_doubles else nullcontext()

    def wait(out: Any) -> None:
        jax.block_until_ready(out)

    def jit(f: Function) -> Any:
        return jax.jit(f)

    def loss_and_grad(f: Function, n: int, *a: Any) -> Run:
        """The loss, and its gradient for the first `n` arguments."""
        return plain(jax.value_and_grad(f, argnums=tuple(range(n))), *a)

    def vjp(f: Function, n: int, dy: Any, *a: Any) -> Run:
        return joint_vjp(jax.vjp, f, n, dy, *a)
else:
    import torch

    def normal(*shape: int) -> Any:
        return torch.randn(shape, device=DEVICE)

    def uniform(*shape: int) -> Any:
        return torch.rand(shape, device=DEVICE)

    def ints(high: int, *shape: int) -> Any:
        return torch.randint(high, shape, device=DEVICE, dtype=torch.int32)

    def to(x: Any, dtype: str) -> Any:
        return x.to(getattr(torch, dtype))

    def precision(workload: Workload) -> Any:
        return nullcontext()

    def wait(out: Any) -> None:
        if DEVICE == "cuda":
            torch.cuda.synchronize()

    def jit(f: Function) -> Any:
        # Rows share functions, and after eight forms of one, PyTorch would silently run it eagerly.
        torch._dynamo.config.recompile_limit = 256
        mode = "reduce-overhead" if PEER == "graphs" else None
        return f if PEER == "eager" else torch.compile(f, dynamic=False, mode=mode)

    def loss_and_grad(f: Function, n: int, *a: Any) -> Run:
        """The loss, and its gradient for the first `n` arguments."""
        if PEER == "joint":
            return plain(torch.func.grad_and_value(f, argnums=tuple(range(n))), *a)
        return vjp(f, n, None, *a)

    def vjp(f: Function, n: int, dy: Any, *a: Any) -> Run:
        if PEER == "joint":
            return joint_vjp(torch.func.vjp, f, n, dy, *a)
        g, leaves = jit(f), [x.requires_grad_() for x in a[:n]]
        return lambda: torch.autograd.grad(g(*a), leaves, dy)


def half(*shape: int) -> Any:
    return to(normal(*shape), "bfloat16")


def double(*shape: int) -> Any:
    return to(normal(*shape), "float64")


def unsigned_bytes(*shape: int) -> Any:
    return to(ints(256, *shape), "uint8")


def signed_bytes(*shape: int) -> Any:
    return to(ints(256, *shape) - 128, "int8")


def plain(f: Function, *a: Any) -> Run:
    g = jit(f)
    return lambda: g(*a)


def joint_vjp(transform: Function, f: Function, n: int, dy: Any, *a: Any) -> Run:
    """Forward and backward as one function, with a gradient for the first `n` arguments."""

    def both(dy: Any, *a: Any) -> Any:
        y, back = transform(lambda *leaves: f(*leaves, *a[n:]), *a[:n])
        return y, back(dy)

    return plain(both, dy, *a)
