"""The kernels that lazyfuse was tuned on, and a product in each dtype."""

from collections.abc import Callable
from typing import Any

from .common import PEER, SHRINK, Function, Run, Workload, ints, loss_and_grad, plain, to, vjp
from .common import normal as standard_normal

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


def normal(*shape: int, dtype: str = "float32") -> Any:
    return to(3 * standard_normal(*shape), dtype)


if PEER == "jax":
    import jax
    import jax.numpy as jnp
    import numpy as np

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

    def adamw() -> Run:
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

    def adamw() -> Run:
        params = [normal(*s).requires_grad_() for s in GPT2]
        for p in params:
            p.grad = normal(*p.shape)
        step: Run = torch.optim.AdamW(params, fused=True).step
        return step


def hash_chain(x: Any) -> Any:
    x = (x ^ (x >> 16)) * 0x045D9F3B
    x = (x ^ (x >> 16)) * 0x045D9F3B
    return (x ^ (x >> 16)) % 1009


N, B, R = 2**26 // SHRINK, 16 // SHRINK, 8192 // SHRINK
SIDE = 4096 if SHRINK == 1 else 1024


def product(dtype: str) -> Workload:
    def make() -> Run:
        a, b = (normal(SIDE, SIDE, dtype=dtype) for _ in range(2))
        return plain(matmul_of_bytes if dtype == "int8" else matmul, a, b)

    return Workload(make, 2 * SIDE**3)


def layer_product(inputs: int, outputs: int, *, is_gradient: bool = False) -> Workload:
    tokens = 16384 // SHRINK**2

    def make() -> Run:
        x = normal(tokens, inputs, dtype="bfloat16")
        if is_gradient:
            return plain(lambda x, dy: dy.T @ x, x, normal(tokens, outputs, dtype="bfloat16"))
        return plain(lambda x, w: x @ w.T, x, normal(outputs, inputs, dtype="bfloat16"))

    return Workload(make, 2 * tokens * inputs * outputs)


def act_loss(count: int) -> Run:
    return loss_and_grad(lambda x, t: huber(hardswish(x), t), 1, normal(count), normal(count))


def affine_vjp(f: Function) -> Run:
    shapes = [(2 * R, 4096), (2 * R, 4096), (4096,), (4096,)]
    return vjp(f, 3, *(normal(*shape, dtype="bfloat16") for shape in shapes))


PRODUCTS = {
    f"matmul_{dtype}": product(dtype)
    for dtype in ["float64", "float32", "float16", "bfloat16", "int8"]
} | {
    "gpt2_qkv": layer_product(768, 2304),
    "gpt2_out": layer_product(768, 768),
    "gpt2_up": layer_product(768, 3072),
    "gpt2_down": layer_product(3072, 768),
    "gpt2_logits": layer_product(768, 50304),
    "gpt2_up_weight": layer_product(768, 3072, is_gradient=True),
}
MAKERS: dict[str, Callable[[], Run]] = {
    "act_loss": lambda: act_loss(N),
    "act_pad_loss": lambda: loss_and_grad(
        lambda x, t: smooth_l1(pad(hardswish(x)), t),
        1,
        normal(B, 64, 256, 256),
        normal(B, 64, 260, 260),
    ),
    "pad_vjp": lambda: vjp(pad, 1, normal(B, 64, 260, 260), normal(B, 64, 256, 256)),
    "affine_act_vjp": lambda: affine_vjp(lambda x, w, b: hardswish(x * w + b)),
    "layer_norm_vjp": lambda: affine_vjp(layer_norm),
    "softmax": lambda: plain(softmax, normal(R, 8192)),
    "cross_entropy": lambda: loss_and_grad(cross_entropy, 1, normal(R, 50257), ints(50257, R)),
    "tile_maps": lambda: plain(
        lambda x, r, c: exp((x - r) / 8) * c, normal(R, 8192), normal(R, 1), normal(1, 8192)
    ),
    "transpose": lambda: plain(lambda x: transpose(hardswish(x)), normal(R, 8192)),
    "int_hash": lambda: plain(hash_chain, ints(2**30, N)),
    "cumsum": lambda: plain(lambda x: cumsum(x & 3), ints(2**30, N)),
    "argmax": lambda: plain(lambda x: abs(x).argmax(-1), normal(R, 8192)),
    "topk": lambda: plain(topk, normal(R, 8192)),
    "scatter_add": lambda: plain(scatter_add, ints(1, 4096), ints(4096, N), ints(8, N)),
    "adamw": adamw,
    "small": lambda: act_loss(1024),
}
ROWS = {name: Workload(make) for name, make in MAKERS.items()} | {"matmul": product("float32")}
