"""The whole programs at which JAX is the best peer."""

from typing import Any

import jax
import jax.numpy as jnp

from .common import DEVICE, Run, Workload, loss_and_grad, normal


def wave_grad() -> Run:
    def misfit(speed: Any, start: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            before, now = state
            p = jnp.pad(now, 1)
            laplacian = p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * now
            new = 2 * now - before + speed * speed * laplacian
            return (now, new), (new[2] ** 2).sum()

        return jax.lax.scan(step, (start, start), length=500)[1].sum()

    side = 1024 if DEVICE == "cuda" else 256
    return loss_and_grad(misfit, 1, 0.4 + 0.01 * normal(side, side), normal(side, side))


def greeks_scan() -> Run:
    def price(spot: Any, rate: Any, volatility: Any, key: Any) -> Any:
        def step(s: Any, own: Any) -> Any:
            v = volatility * jnp.sqrt(100 / s)
            noise = jax.random.normal(own, (4096,))
            return s * jnp.exp((rate - v * v / 2) / 250 + v * 250**-0.5 * noise), None

        last = jax.lax.scan(step, spot * jnp.ones(4096), jax.random.split(key, 250))[0]
        return jnp.exp(-rate) * jax.nn.relu(last - 100).mean()

    return loss_and_grad(price, 3, *map(jnp.float32, (100, 0.03, 0.2)), jax.random.key(0))


def small_mlp_train() -> Run:
    def loss(p: Any, h: Any, y: Any) -> Any:
        for i in range(0, 8, 2):
            h = jnp.matmul(h, p[i], precision="highest") + p[i + 1]
            h = jnp.tanh(h) if i < 6 else h
        return ((h - y) ** 2).mean()

    def update(p: Any, m: Any, v: Any, t: Any, x: Any, y: Any) -> Any:
        g = jax.grad(loss)(p, x, y)
        m = [0.9 * a + 0.1 * b for a, b in zip(m, g, strict=True)]
        v = [0.999 * a + 0.001 * b * b for a, b in zip(v, g, strict=True)]
        p = [
            w * (1 - 1e-5) - 1e-3 / (1 - 0.9**t) * a / (jnp.sqrt(b / (1 - 0.999**t)) + 1e-8)
            for w, a, b in zip(p, m, v, strict=True)
        ]
        return p, m, v, t + 1

    layers = [(16, 64), (64, 64), (64, 64), (64, 1)]
    params = [0.02 * normal(*shape) for a, b in layers for shape in ((a, b), (b,))]
    step, x, y = jax.jit(update, donate_argnums=(0, 1, 2, 3)), normal(256, 16), normal(256, 1)
    state = [params, [0 * p for p in params], [0 * p for p in params], jnp.float32(1)]

    def run() -> Any:
        state[:] = step(*state, x, y)
        return state[3]

    return run


ROWS = {
    "small_mlp_train": Workload(small_mlp_train),
    "wave_grad": Workload(wave_grad),
    "greeks_scan": Workload(greeks_scan),
}
