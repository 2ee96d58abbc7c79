"""The kernels of held_out.cc. Each peer gets its own library call where it has one."""

import math
from functools import partial
from typing import Any

from .common import (
    PEER,
    Run,
    Workload,
    double,
    half,
    ints,
    loss_and_grad,
    normal,
    plain,
    signed_bytes,
    to,
    uniform,
    vjp,
)
from .common import SHRINK as S
from .library import (
    arange,
    constant,
    detach,
    dot,
    index_add,
    length,
    log_softmax,
    median,
    nearby,
    pad,
    relu,
    rsqrt,
    silu,
    softmax,
    tap,
    topk,
    unfold,
    unit,
    xp,
)

if PEER == "jax":
    import jax

    def min_with_indices(x: Any) -> Any:
        return x.min(1), x.argmin(1)

    def cummax(x: Any) -> Any:
        return jax.lax.cummax(x, 1)

    def softshrink(x: Any, by: float) -> Any:
        return xp.sign(x) * relu(abs(x) - by)
else:
    import torch.nn.functional as F

    def min_with_indices(x: Any) -> Any:
        return x.min(1)

    def cummax(x: Any) -> Any:
        return x.cummax(1).values

    def softshrink(x: Any, by: float) -> Any:
        return F.softshrink(x, by)


def interleave(even: Any, odd: Any, dim: int) -> Any:
    return xp.stack([even, odd], dim + 1).reshape(*even.shape[:dim], -1, *even.shape[dim + 1 :])


# ---- Image pipelines


def demosaic(raw: Any, colour_matrix: Any) -> Any:
    def site(i: int, j: int, *channels: Any) -> Any:
        return xp.stack(channels, -1)[:, i::2, j::2]

    at = partial(tap, pad(to(raw, "float32") / 4095, (1, 1, 1, 1), "reflect"), window=3)
    own, across, down = at(1, 1), (at(1, 0) + at(1, 2)) / 2, (at(0, 1) + at(2, 1)) / 2
    sides = (across + down) / 2
    corners = (at(0, 0) + at(0, 2) + at(2, 0) + at(2, 2)) / 4
    even = interleave(site(0, 0, own, sides, corners), site(0, 1, across, own, down), 2)
    odd = interleave(site(1, 0, down, own, across), site(1, 1, corners, sides, own), 2)
    linear = xp.clip(interleave(even, odd, 1) @ colour_matrix, 0, 1)
    return to(xp.round(255 * linear ** (1 / 2.2)), "uint8")


def bilateral_filter(images: Any) -> Any:
    padded = pad(images, (0, 0, 2, 2, 2, 2), "replicate")
    total = weights = 0
    for i in range(5):
        for j in range(5):
            other = tap(padded, i, j, 5)
            difference = other - images
            distance = ((i - 2) ** 2 + (j - 2) ** 2) / 4.5
            weight = xp.exp(-8 * dot(difference, difference) - distance)
            total = total + weight * other
            weights = weights + weight
    return total / weights


# ---- Partial differential equations


def residual(u: Any, source: Any) -> Any:
    p = pad(u, (1, 1, 1, 1))
    return source + p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * u


def multigrid(u: Any, source: Any, levels: int = 3) -> Any:
    u = u + 0.2 * residual(u, source)
    if levels > 1:
        blocks = (u.shape[0] // 2, 2, u.shape[1] // 2, 2)
        coarse = residual(u, source).reshape(blocks).sum((1, 3))
        error = multigrid(xp.zeros_like(coarse), coarse, levels - 1)
        u = u + xp.broadcast_to(error[:, None, :, None], blocks).reshape(u.shape)
    return u + 0.2 * residual(u, source)


def face_flux(left: Any, right: Any, momentum: int) -> Any:
    def speed(q: Any) -> Any:
        return abs(q[..., momentum] / q[..., 0]) + xp.sqrt(9.81 * q[..., 0])

    def flux(q: Any) -> Any:
        velocity = q[..., momentum] / q[..., 0]
        parts = [q[..., momentum], q[..., 1] * velocity, q[..., 2] * velocity]
        parts[momentum] = parts[momentum] + 4.905 * q[..., 0] ** 2
        return xp.stack(parts, -1)

    fastest = xp.maximum(speed(left), speed(right))[..., None]
    return 0.5 * (flux(left) + flux(right) - fastest * (right - left))


def shallow_water(q: Any) -> Any:
    p = pad(q, (0, 0, 1, 1, 1, 1), "replicate")
    down = face_flux(p[:-1, 1:-1], p[1:, 1:-1], 1)
    across = face_flux(p[1:-1, :-1], p[1:-1, 1:], 2)
    return q - 0.05 * (down[1:] - down[:-1] + across[:, 1:] - across[:, :-1])


def laplacian(x: Any) -> Any:
    return xp.roll(x, 1, 1) + xp.roll(x, -1, 1) + xp.roll(x, 1, 2) + xp.roll(x, -1, 2) - 4 * x


def pattern_loss(u: Any, v: Any, pattern: Any) -> Any:
    for _ in range(4):
        reaction = u * v * v
        u = u + (0.16 * laplacian(u) - reaction + 0.035 * (1 - u))
        v = v + (0.08 * laplacian(v) + reaction - 0.1 * v)
    return ((v - pattern) ** 2).mean()


# ---- Particles


def bond_angles(positions: Any, triples: Any, rest_angles: Any) -> Any:
    atoms = positions[triples]
    a, b = atoms[:, 0] - atoms[:, 1], atoms[:, 2] - atoms[:, 1]
    angles = xp.arctan2(length(xp.linalg.cross(a, b)), dot(a, b))[:, 0]
    return 0.5 * ((angles - rest_angles) ** 2).sum()


def cloud_in_cell(grid: Any, positions: Any, masses: Any, corners: Any) -> Any:
    scaled = positions[:, None] * 128
    past = scaled - xp.floor(scaled)
    shares = xp.where(corners == 1, past, 1 - past).prod(-1) * masses[:, None]
    points = (to(xp.floor(scaled), "int32") + corners) % 128
    cells = (points[..., 0] * 128 + points[..., 1]) * 128 + points[..., 2]
    return index_add(grid.ravel(), cells.ravel(), shares.ravel()).reshape(grid.shape)


# ---- Graphics


def skinning(vertices: Any, normals: Any, joints: Any, weights: Any, bones: Any) -> Any:
    blended = (bones[joints] * weights[..., None, None]).sum(1)

    def turned(x: Any) -> Any:
        return (blended[..., :3] @ x[..., None])[..., 0]

    return turned(vertices) + blended[..., 3], unit(turned(normals))


def ray_spheres(rays: Any, centres: Any, radii: Any, colours: Any) -> Any:
    directions = unit(rays)
    along = (directions[:, None] * centres).sum(-1)
    inside = along**2 - (centres**2).sum(-1) + radii**2
    depths = xp.where((inside > 0) & (along > 0), along - xp.sqrt(relu(inside)), 1e9)
    nearest, sphere = min_with_indices(depths)
    depth = nearest[:, None]
    normals = unit(directions * depth - centres[sphere])
    lit = colours[sphere] * (0.1 + 0.9 * relu(-dot(normals, directions)))
    return to(255 * xp.where(depth < 1e9, lit, 0.5), "uint8")


def shade(normals: Any, albedo: Any, roughness: Any, views: Any, lights: Any) -> Any:
    n, v, light = unit(normals)[:, None], unit(views)[:, None], unit(lights)
    halfway = unit(v + light)
    alpha = (roughness**2)[:, None]
    alpha2 = alpha**2

    def masking(cosine: Any) -> Any:
        return cosine * (2 - alpha) + alpha

    to_light = dot(n, light)
    facets = alpha2 / (dot(n, halfway) ** 2 * (alpha2 - 1) + 1) ** 2
    fresnel = 0.04 + 0.96 * (1 - dot(v, halfway)) ** 5
    specular = facets * fresnel / (masking(to_light) * masking(dot(n, v)))
    diffuse = (1 - fresnel) * albedo[:, None]
    return ((diffuse + specular) * to_light).sum(1) / math.pi


# ---- Graph networks


def propagate_labels(logits: Any, sources: Any, targets: Any) -> Any:
    each_edge = xp.ones_like(targets, dtype=logits.dtype)
    scale = rsqrt(index_add(xp.ones_like(logits[:, 0]), targets, each_edge))[:, None]
    weights = scale[sources] * scale[targets]
    x = logits
    for _ in range(2):
        x = 0.9 * index_add(x * scale * scale, targets, x[sources] * weights) + 0.1 * logits
    return log_softmax(x, -1)


def radial_filter(features: Any, positions: Any, neighbours: Any, centres: Any) -> Any:
    distances = length(positions[neighbours] - positions[:, None])
    fade = xp.where(distances < 5, 0.5 + 0.5 * xp.cos(distances * (math.pi / 5)), 0)
    filters = xp.exp(-2 * (distances - centres) ** 2) * fade
    return to(silu((to(features[neighbours], "float32") * filters).sum(1)), "bfloat16")


# ---- Finance


def american_puts(spot: Any, strike: Any, volatility: Any) -> Any:
    move = volatility * 0.177
    up = xp.exp(move)
    chance = (1.001 - 1 / up) / (up - 1 / up)
    prices = spot * xp.exp(move * (2 * arange(33) - 32))
    values = relu(strike - prices)
    for _ in range(32):
        held = chance * values[:, 1:] + (1 - chance) * values[:, :-1]
        prices = prices[:, :-1] * up
        values = xp.maximum(held / 1.001, strike - prices)
    return values[:, 0]


def tail_risk(log_returns: Any) -> Any:
    worst, _ = topk(-log_returns, 25)
    wealth = xp.exp(log_returns.cumsum(1))
    return worst[:, -1], worst.mean(1), xp.amax(1 - wealth / cummax(wealth), 1)


def bond_book(curve: Any, spreads: Any, maturities: Any, coupons: Any) -> Any:
    payments = arange(60)
    times = relu(maturities - 0.5 * payments)
    year = to(times, "int32")
    past = times - year
    rates = curve[year] * (1 - past) + curve[year + 1] * past + spreads
    cash = xp.where(times > 0, coupons / 2 + (payments == 0), 0)
    return (cash * xp.exp(-rates * times)).sum()


# ---- Signal processing


def wavelet_denoise(x: Any, levels: int = 3) -> Any:
    def predicted(even: Any) -> Any:
        return (even + xp.roll(even, -1, 1)) / 2

    def update(detail: Any) -> Any:
        return (detail + xp.roll(detail, 1, 1)) / 4

    if levels == 0:
        return x
    even = x[:, ::2]
    detail = x[:, 1::2] - predicted(even)
    kept = softshrink(detail, 0.5)
    smooth = wavelet_denoise(even + update(detail), levels - 1) - update(kept)
    return interleave(smooth, kept + predicted(smooth), 1)


def radar_detect(echoes: Any) -> Any:
    power = (echoes**2).sum(-1)
    running = pad(power, (19, 18), "reflect").cumsum(-1)
    sums = running[..., 16:] - running[..., :-16]
    ratio = 32 * power / (sums[..., :-21] + sums[..., 21:])
    return ratio, ratio > 4


def hampel_filter(signals: Any) -> Any:
    windows = unfold(pad(signals, (3, 3), "reflect"), 1, 7, 1)
    middle = median(windows)
    deviation = median(abs(windows - middle[..., None]))
    return xp.where(abs(signals - middle) > 4.45 * deviation, middle, signals)


# ---- Quantised inference


def fake_quantise(x: Any, steps: Any) -> Any:
    levels = xp.clip(to(x, "float32") / steps, -8, 7)
    return to((levels + detach(xp.round(levels) - levels)) * steps, "bfloat16")


def int8_attention(queries: Any, keys: Any, key_scales: Any, values: Any, value_scales: Any) -> Any:
    products = (to(keys, "float32") * to(queries, "float32")[:, :, None]).sum(-1)
    weights = softmax(products * key_scales * 0.0884, -1) * value_scales
    return to((to(values, "float32") * weights[..., None]).sum(2), "bfloat16")


# ---- The rows


def demosaic_row(n: int) -> Run:
    return plain(demosaic, to(ints(4096, n, 1080, 1920), "int16"), 0.6 * uniform(3, 3))


def gray_scott_row(n: int) -> Run:
    shape = (n, 600, 600)
    return loss_and_grad(pattern_loss, 2, uniform(*shape), 0.5 * uniform(*shape), uniform(*shape))


def bond_angles_row(n: int) -> Run:
    triples = ints(n - 2, n, 1) + arange(3)
    return loss_and_grad(bond_angles, 1, normal(n, 3), triples, 1 + uniform(n))


def cloud_in_cell_row(n: int) -> Run:
    corners = constant([[(i >> bit) & 1 for bit in range(3)] for i in range(8)], "int32")
    return plain(cloud_in_cell, uniform(128, 128, 128), uniform(n, 3), uniform(n), corners)


def skinning_row(n: int) -> Run:
    joints, weights = ints(120, n, 4), softmax(normal(n, 4), -1)
    return plain(skinning, normal(n, 3), normal(n, 3), joints, weights, normal(120, 3, 4))


def ray_spheres_row(n: int) -> Run:
    centres, radii = 5 * unit(normal(48, 3)), 0.5 + uniform(48)
    return plain(ray_spheres, normal(n, 3), centres, radii, uniform(48, 3))


def shade_row(n: int) -> Run:
    surface = 0.1 + uniform(n, 3), uniform(n, 3), 0.5 + 0.5 * uniform(n, 1)
    return vjp(shade, 3, normal(n, 3), *surface, 0.1 + uniform(n, 3), 0.1 + uniform(4, 3))


def propagate_labels_row(n: int) -> Run:
    return plain(propagate_labels, normal(n, 47), ints(n, 10 * n), ints(n, 10 * n))


def radial_filter_row(n: int) -> Run:
    return plain(radial_filter, half(n, 64), 5 * uniform(n, 3), nearby(n, 32), 5 * uniform(64))


def american_puts_row(n: int) -> Run:
    return plain(american_puts, 0.5 + uniform(n, 1), 0.5 + uniform(n, 1), 0.1 + 0.3 * uniform(n, 1))


def bond_risk_row(n: int) -> Run:
    def below(high: float, *shape: int) -> Any:
        return high * to(uniform(*shape), "float64")

    bonds = below(0.02, n, 1), below(30, n, 1), below(0.08, n, 1)
    return loss_and_grad(bond_book, 2, below(0.05, 31), *bonds)


def fake_quantise_row(n: int) -> Run:
    return vjp(fake_quantise, 2, half(n, 3072), half(n, 3072), 0.2 + 0.2 * uniform(3072))


def int8_attention_row(n: int) -> Run:
    def cache() -> tuple[Any, Any]:
        return signed_bytes(n, 8, 3000, 128), 0.02 * uniform(n, 8, 3000)

    return plain(int8_attention, half(n, 8, 128), *cache(), *cache())


GRID = (4096 // S, 4096)
ROWS = {
    "demosaic": Workload(lambda: demosaic_row(32 // S)),
    "bilateral_filter": Workload(lambda: plain(bilateral_filter, uniform(16 // S, 720, 1280, 3))),
    "multigrid": Workload(lambda: plain(multigrid, double(*GRID), double(*GRID)), has_doubles=True),
    "shallow_water": Workload(lambda: plain(shallow_water, 1 + uniform(4000 // S, 3000, 3))),
    "gray_scott_grad": Workload(lambda: gray_scott_row(32 // S)),
    "bond_angles": Workload(lambda: bond_angles_row(4000000 // S)),
    "cloud_in_cell": Workload(lambda: cloud_in_cell_row(4000000 // S)),
    "skinning": Workload(lambda: skinning_row(4000000 // S)),
    "ray_spheres": Workload(lambda: ray_spheres_row(1920 * 1080 // S)),
    "shade_vjp": Workload(lambda: shade_row(2560 * 1440 // S)),
    "propagate_labels": Workload(lambda: propagate_labels_row(160000 // S)),
    "radial_filter": Workload(lambda: radial_filter_row(100000 // S)),
    "american_puts": Workload(lambda: american_puts_row(1000000 // S)),
    "tail_risk": Workload(lambda: plain(tail_risk, 0.01 * normal(48000 // S, 1000))),
    "bond_risk": Workload(lambda: bond_risk_row(100000 // S), has_doubles=True),
    "wavelet_denoise": Workload(lambda: plain(wavelet_denoise, normal(96 // S, 480000))),
    "radar_detect": Workload(lambda: plain(radar_detect, normal(128 // S, 256, 1000, 2))),
    "hampel_filter": Workload(lambda: plain(hampel_filter, normal(64 // S, 250000))),
    "fake_quantise_vjp": Workload(lambda: fake_quantise_row(25216 // S)),
    "int8_attention": Workload(lambda: int8_attention_row(48 // S)),
}
