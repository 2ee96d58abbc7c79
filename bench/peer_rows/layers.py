"""The layers of layers.cc, as each peer's own library calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .common import PEER, SHRINK, Run, Workload, half, normal, to, vjp
from .library import arange, xp

if PEER == "jax":
    import jax
    from jax.scipy.ndimage import map_coordinates

    from .everyday import normalised

    def resized(x: Any, size: tuple[int, int], mode: str) -> Any:
        return jax.image.resize(x, (*x.shape[:2], *size), mode)

    def sampled(grid: Any, x: Any) -> Any:
        at = ((grid + 1) * x.shape[2] - 1) / 2
        plane = partial(map_coordinates, order=1, mode="constant")
        return jax.vmap(jax.vmap(plane, (0, None)))(x, [at[..., 1], at[..., 0]])

    def deconvolved(x: Any, w: Any) -> Any:
        layouts = ("NCHW", "OIHW", "NCHW")
        return jax.lax.conv_transpose(
            x, w, (2, 2), "SAME", dimension_numbers=layouts, transpose_kernel=True
        )

    def grouped(x: Any, w: Any) -> Any:
        groups = x.shape[1] // w.shape[1]
        return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=groups)

    def by_groups(x: Any, w: Any, b: Any) -> Any:
        y = normalised(x.reshape(len(x), 32, -1), 2).reshape(x.shape)
        return y * w[:, None, None] + b[:, None, None]

    def by_batch(x: Any, w: Any, b: Any) -> Any:
        return normalised(x, (0, 2, 3)) * w[:, None, None] + b[:, None, None]
else:
    import torch.nn.functional as F

    def resized(x: Any, size: tuple[int, int], mode: str) -> Any:
        return F.interpolate(x, size, mode=mode, antialias=size[0] < x.shape[2])

    def sampled(grid: Any, x: Any) -> Any:
        return F.grid_sample(x, grid, align_corners=False)

    def deconvolved(x: Any, w: Any) -> Any:
        return F.conv_transpose2d(x, w, stride=2, padding=w.shape[2] // 2 - 1)

    def grouped(x: Any, w: Any) -> Any:
        return F.conv2d(x, w, padding="same", groups=x.shape[1] // w.shape[1])

    def by_groups(x: Any, w: Any, b: Any) -> Any:
        return F.group_norm(x, 32, w, b)

    def by_batch(x: Any, w: Any, b: Any) -> Any:
        return F.batch_norm(x, None, None, w, b, training=True)


def resizing(mode: str, dy: Any, x: Any) -> Run:
    return vjp(partial(resized, size=tuple(dy.shape[2:]), mode=mode), 1, dy, x)


def sampling(gradients: int, batch: int, channels: int, side: int) -> Run:
    across = xp.broadcast_to(to(arange(side), "float32") * 2 / (side - 1) - 1, (side, side))
    grid = xp.stack([across, across.T], -1) + normal(batch, side, side, 2) * 4 / side
    shape = (batch, channels, side, side)
    return vjp(sampled, gradients, normal(*shape), grid, normal(*shape))


def deconvolving(batch: int, side: int, window: int) -> Run:
    dy, x = half(batch, 128, 2 * side, 2 * side), half(batch, 256, side, side)
    return vjp(deconvolved, 2, dy, x, half(256, 128, window, window))


def grouping(channels: int, in_group: int, side: int, window: int) -> Run:
    dy, x = (half(4 * N, channels, side, side) for _ in range(2))
    return vjp(grouped, 2, dy, x, half(channels, in_group, window, window))


def normalising(norm: Callable[..., Any], *shape: int) -> Run:
    return vjp(norm, 3, normal(*shape), normal(*shape), normal(shape[1]), normal(shape[1]))


N = 16 // SHRINK
MAKERS: dict[str, Callable[[], Run]] = {
    "nearest_vjp": lambda: resizing(
        "nearest", half(2 * N, 256, 128, 128), half(2 * N, 256, 64, 64)
    ),
    "bilinear_vjp": lambda: resizing("bilinear", normal(N, 64, 256, 256), normal(N, 64, 128, 128)),
    "antialias_vjp": lambda: resizing("bicubic", normal(N, 3, 224, 398), normal(N, 3, 720, 1280)),
    "warp_vjp": lambda: sampling(1, 2 * N, 3, 512),
    "grid_sample_vjp": lambda: sampling(2, N, 32, 128),
    "upconv2x2_vjp": lambda: deconvolving(N, 64, 2),
    "deconv4x4_vjp": lambda: deconvolving(8 * N, 16, 4),
    "depthwise3x3_vjp": lambda: grouping(144, 1, 56, 3),
    "depthwise7x7_vjp": lambda: grouping(192, 1, 28, 7),
    "grouped3x3_vjp": lambda: grouping(256, 8, 28, 3),
    "group_norm_op_vjp": lambda: normalising(by_groups, N, 128, 128, 128),
    "batch_norm_op_vjp": lambda: normalising(by_batch, 4 * N, 512, 28, 28),
}
ROWS = {name: Workload(make) for name, make in MAKERS.items()}
