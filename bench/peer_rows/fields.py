"""The kernels of fields.cc. Each peer gets its own library call where it has one."""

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
    unsigned_bytes,
    vjp,
)
from .common import SHRINK as S
from .library import (
    arange,
    cat,
    constant,
    dot,
    elu,
    index_add,
    leaky_relu,
    length,
    median,
    nearby,
    pad,
    relu,
    rsqrt,
    sigmoid,
    softplus,
    tap,
    topk,
    unfold,
    unit,
    xp,
)

if PEER == "jax":
    import jax
    from jax.scipy.ndimage import map_coordinates

    def box(x: Any) -> Any:
        return jax.lax.reduce_window(x, 0.0, jax.lax.add, (1, 3, 3), (1, 1, 1), "VALID") / 9

    def sample(images: Any, x: Any, y: Any) -> Any:
        plane = partial(map_coordinates, order=1, mode="nearest")
        return jax.vmap(jax.vmap(plane, (2, None), 2))(images, [y, x])

    def with_interior(x: Any, interior: Any) -> Any:
        return x.at[1:-1, 1:-1].set(interior)

    def index_max(base: Any, index: Any, values: Any) -> Any:
        return base.at[index].max(values)

    def stddev(x: Any) -> Any:
        return x.std(-1, ddof=1)

    def decimate(x: Any, taps: Any) -> Any:
        return jax.lax.conv(x[:, None], taps[None, None], (4,), "VALID")[:, 0]

    def rms_norm(x: Any, weight: Any) -> Any:
        return x * rsqrt((x * x).mean(-1, keepdims=True) + 1e-5) * weight
else:
    import torch.nn.functional as F

    def box(x: Any) -> Any:
        return F.avg_pool2d(x, 3, 1)

    def sample(images: Any, x: Any, y: Any) -> Any:
        height, width = images.shape[1:3]
        grid = xp.stack([x * (2 / (width - 1)) - 1, y * (2 / (height - 1)) - 1], -1)
        planes = images.permute(0, 3, 1, 2)
        sampled = F.grid_sample(planes, grid, padding_mode="border", align_corners=True)
        return sampled.permute(0, 2, 3, 1)

    def with_interior(x: Any, interior: Any) -> Any:
        x = x.clone()
        x[1:-1, 1:-1] = interior
        return x

    def index_max(base: Any, index: Any, values: Any) -> Any:
        return base.scatter_reduce(0, index.long()[:, None].expand_as(values), values, "amax")

    def stddev(x: Any) -> Any:
        return x.std(-1)

    def decimate(x: Any, taps: Any) -> Any:
        return F.conv1d(x[:, None], taps[None, None], stride=4)[:, 0]

    def rms_norm(x: Any, weight: Any) -> Any:
        return F.rms_norm(x, weight.shape, weight, 1e-5)


# ---- Image pipelines


def harris_corners(images: Any) -> Any:
    rgb = to(images, "float32") / 255
    grey = 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]
    at = partial(tap, grey, window=3)
    dx = at(0, 2) - at(0, 0) + 2 * (at(1, 2) - at(1, 0)) + at(2, 2) - at(2, 0)
    dy = at(2, 0) - at(0, 0) + 2 * (at(2, 1) - at(0, 1)) + at(2, 2) - at(0, 2)
    xx, yy, xy = box(dx * dx), box(dy * dy), box(dx * dy)
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def median_filter(images: Any) -> Any:
    padded = pad(images, (1, 1, 1, 1), "replicate")
    windows = unfold(unfold(padded, 1, 3, 1), 2, 3, 1)
    return median(windows.reshape(*images.shape, 9))


def warp_loss(flow: Any, source: Any, target: Any) -> Any:
    height, width = source.shape[1:3]
    warped = sample(source, arange(width) + flow[..., 0], arange(height)[:, None] + flow[..., 1])
    return xp.sqrt((warped - target) ** 2 + 1e-2).mean()


# ---- Partial differential equations

DIRECTIONS = [(i // 3 - 1, i % 3 - 1) for i in range(9)]


def lattice_boltzmann(f: Any, directions: Any, weights: Any) -> Any:
    density = f.sum(-1)[..., None]
    velocity = f @ directions / density
    along = velocity @ directions.T
    shape = 1 + 3 * along + 4.5 * along * along - 1.5 * dot(velocity, velocity)
    collided = f + 1.2 * (density * weights * shape - f)
    streamed = [xp.roll(collided[..., i], shift, (0, 1)) for i, shift in enumerate(DIRECTIONS)]
    return xp.stack(streamed, -1)


def maxwell(ez: Any, hx: Any, hy: Any, permittivity: Any) -> Any:
    for _ in range(2):
        hx = hx - 0.5 * (ez[:, 1:] - ez[:, :-1])
        hy = hy + 0.5 * (ez[1:] - ez[:-1])
        curl = hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1]
        ez = with_interior(ez, ez[1:-1, 1:-1] + 0.5 * curl / permittivity[1:-1, 1:-1])
    return ez, hx, hy


# ---- Particles


def lennard_jones(positions: Any, neighbours: Any) -> Any:
    apart = positions[neighbours] - positions[:, None]
    nearest = apart - 6 * xp.round(apart / 6)
    r2 = (nearest**2).sum(-1) + 0.5
    attraction = 1 / (r2 * r2 * r2)
    return xp.where(r2 < 6.25, 4 * attraction * (attraction - 1), 0).sum()


def boris_push(position: Any, momentum: Any, electric: Any, magnetic: Any) -> Any:
    cross = xp.linalg.cross
    before = momentum + 0.05 * electric
    t = 0.05 * magnetic * rsqrt(1 + dot(before, before))
    turned = before + cross(before + cross(before, t), 2 * t / (1 + dot(t, t)))
    after = turned + 0.05 * electric
    return position + 0.1 * after * rsqrt(1 + dot(after, after)), after


def nearest_points(clouds: Any) -> Any:
    apart = clouds[:, :, None] - clouds[:, None]
    negated, indices = topk(-(apart**2).sum(-1), 16)
    return -negated, indices


# ---- Graphics


def volume_render(density: Any, colours: Any, depths: Any) -> Any:
    opacity = 1 - xp.exp(-relu(density) * (depths[:, 1:] - depths[:, :-1]))
    through = (1 - opacity[:, :-1]).cumprod(1)
    weights = opacity * cat([xp.ones_like(opacity[:, :1]), through], 1)
    return (weights[..., None] * sigmoid(colours)).sum(1) + 1 - weights.sum(1)[:, None]


def rotation_matrices(quaternions: Any) -> Any:
    w, x, y, z = unit(quaternions).T
    rows = [
        [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
        [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
        [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
    ]
    return xp.stack([xp.stack(row, 1) for row in rows], 1)


def project_splats(centres: Any, quaternions: Any, log_scales: Any, camera: Any) -> Any:
    seen = centres @ camera.T
    zoom = 1 / (seen[:, 2] + 2)
    u, v, zero = seen[:, 0] * zoom, seen[:, 1] * zoom, xp.zeros_like(zoom)
    jacobians = xp.stack([zoom, zero, -u * zoom, zero, zoom, -v * zoom], 1).reshape(-1, 2, 3)
    axes = rotation_matrices(quaternions) * xp.exp(log_scales)[:, None]
    projected = jacobians @ camera @ axes
    covariance = projected @ projected.mT
    a, b, c = covariance[:, 0, 0] + 0.3, covariance[:, 0, 1], covariance[:, 1, 1] + 0.3
    return xp.stack([u, v], 1), xp.stack([c, -b, a], 1) / (a * c - b * b)[:, None]


# ---- Graph networks


def graph_attention(x: Any, of_source: Any, of_target: Any, sources: Any, targets: Any) -> Any:
    sent, received = (x * of_source).sum(-1), (x * of_target).sum(-1)
    scores = leaky_relu(sent[sources] + received[targets], 0.2)
    largest = index_max(xp.full_like(sent, -1e30), targets, scores)
    weights = xp.exp(scores - largest[targets])
    shares = weights / index_add(xp.zeros_like(sent), targets, weights)[targets]
    return elu(index_add(xp.zeros_like(x), targets, x[sources] * shares[..., None]))


def sage_aggregate(features: Any, nodes: Any, neighbours: Any) -> Any:
    own, around = to(features[nodes], "float32"), to(features[neighbours], "float32")
    return to(unit(cat([own, around.mean(1), xp.amax(around, 1)], 1)), "bfloat16")


def link_loss(
    entities: Any, relations: Any, heads: Any, kinds: Any, tails: Any, others: Any
) -> Any:
    moved = entities[heads] + relations[kinds]
    return softplus(1 + length(moved - entities[tails]) - length(moved - entities[others])).mean()


# ---- Finance


def asian_options(spot: Any, volatility: Any, noise: Any) -> Any:
    daily = volatility[:, None, None] / 15.875
    log_returns = 0.03 / 252 - 0.5 * daily * daily + daily * noise
    prices = spot[:, None, None] * xp.exp(log_returns.cumsum(2))
    return 0.97 * relu(prices.mean(2) - 1).mean(1).sum()


def bollinger_bands(prices: Any) -> Any:
    windows = unfold(prices, 1, 20, 1)
    middle, spread = windows.mean(-1), 2 * stddev(windows)
    lower = middle - spread
    return lower, middle + spread, (prices[:, 19:] - lower) / (2 * spread)


# ---- Signal processing


def downconvert(signals: Any, phase: Any, taps: Any) -> Any:
    in_phase = decimate(signals * xp.cos(phase), taps)
    quadrature = decimate(signals * xp.sin(phase), taps)
    return xp.sqrt(in_phase**2 + quadrature**2)


def spectrogram(signals: Any, window: Any) -> Any:
    spectrum = xp.fft.rfft(unfold(signals, 1, 256, 128) * window)
    return xp.log1p(spectrum.real**2 + spectrum.imag**2)


# ---- Quantised inference


def int4_unpack(packed: Any, scales: Any, zero_points: Any) -> Any:
    codes = xp.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1, 128)
    centred = to(codes, "bfloat16") - to(zero_points[..., None], "bfloat16")
    return (centred * scales[..., None]).reshape(len(packed), -1)


def norm_quantise(x: Any, residual: Any, weight: Any) -> Any:
    stream = x + residual
    normed = rms_norm(to(stream, "float32"), weight)
    scales = xp.amax(abs(normed), -1)[:, None] / 127
    return stream, to(xp.round(normed / scales), "int8"), scales


def int8_depthwise(x: Any, weights: Any, bias: Any, scales: Any) -> Any:
    padded = to(pad(x, (0, 0, 1, 1, 1, 1)), "int32")
    total = bias
    for i in range(3):
        for j in range(3):
            total = total + tap(padded, i, j, 3) * to(weights[i, j], "int32")
    return to(xp.clip(xp.round(total * scales), 0, 127), "int8")


# ---- The rows


def flow_warp_row(n: int) -> Run:
    frames = (n, 436, 1024)
    return loss_and_grad(
        warp_loss, 1, 3 * normal(*frames, 2), uniform(*frames, 3), uniform(*frames, 3)
    )


def lattice_row(n: int) -> Run:
    weights = constant([1, 4, 1, 4, 16, 4, 1, 4, 1]) / 36
    f = weights * (1 + 0.1 * uniform(n, 2000, 9))
    return plain(lattice_boltzmann, f, constant(DIRECTIONS), weights)


def maxwell_row(n: int) -> Run:
    ez, hx, hy = double(n, 3000), double(n, 2999), double(n - 1, 3000)
    return plain(maxwell, ez, hx, hy, 1 + abs(double(n, 3000)))


def volume_render_row(n: int) -> Run:
    depths = (0.1 * uniform(n, 193)).cumsum(1)
    return vjp(volume_render, 2, normal(n, 3), normal(n, 192), normal(n, 192, 3), depths)


def graph_attention_row(n: int) -> Run:
    edges = ints(n, 10 * n), ints(n, 10 * n)
    return plain(graph_attention, normal(n, 8, 8), normal(8, 8), normal(8, 8), *edges)


def link_loss_row(n: int, links: int) -> Run:
    triples = ints(n, links), ints(237, links), ints(n, links)
    return loss_and_grad(link_loss, 2, normal(n, 200), normal(237, 200), *triples, ints(n, links))


def asian_row(n: int) -> Run:
    spot, volatility = 0.9 + 0.2 * uniform(n), 0.1 + 0.3 * uniform(n)
    return loss_and_grad(asian_options, 2, spot, volatility, normal(n, 4096, 252))


def int8_depthwise_row(n: int) -> Run:
    x, weights = signed_bytes(n, 56, 56, 144), signed_bytes(3, 3, 144)
    return plain(int8_depthwise, x, weights, ints(4096, 144), 0.005 * uniform(144))


ATOMS, CHARGES, SPLATS = 320000 // S, 8000000 // S, 5000000 // S
NODES, BATCH = 2400000 // S, 131072 // S
OUTPUTS, TOKENS = 28672 // S, 16384 // S
ROWS = {
    "harris_corners": Workload(
        lambda: plain(harris_corners, unsigned_bytes(16 // S, 1080, 1920, 3))
    ),
    "median_filter": Workload(lambda: plain(median_filter, unsigned_bytes(16 // S, 720, 1280))),
    "flow_warp_grad": Workload(lambda: flow_warp_row(32 // S)),
    "lattice_boltzmann": Workload(lambda: lattice_row(3200 // S)),
    "maxwell": Workload(lambda: maxwell_row(4000 // S), has_doubles=True),
    "lennard_jones": Workload(
        lambda: loss_and_grad(lennard_jones, 1, 6 * uniform(ATOMS, 3), nearby(ATOMS, 48))
    ),
    "boris_push": Workload(
        lambda: plain(boris_push, uniform(CHARGES, 3), *(normal(CHARGES, 3) for _ in range(3)))
    ),
    "nearest_points": Workload(lambda: plain(nearest_points, normal(64 // S, 1024, 3))),
    "volume_render_vjp": Workload(lambda: volume_render_row(131072 // S)),
    "project_splats": Workload(
        lambda: plain(
            project_splats, uniform(SPLATS, 3), normal(SPLATS, 4), uniform(SPLATS, 3), uniform(3, 3)
        )
    ),
    "graph_attention": Workload(lambda: graph_attention_row(160000 // S)),
    "sage_aggregate": Workload(
        lambda: plain(sage_aggregate, half(NODES, 100), ints(NODES, BATCH), ints(NODES, BATCH, 15))
    ),
    "link_loss_grad": Workload(lambda: link_loss_row(120000 // S, 65536 // S)),
    "asian_greeks": Workload(lambda: asian_row(64 // S)),
    "bollinger_bands": Workload(
        lambda: plain(bollinger_bands, xp.exp((0.02 * double(3200 // S, 2520)).cumsum(1))),
        has_doubles=True,
    ),
    "downconvert": Workload(
        lambda: plain(downconvert, normal(32 // S, 1000000), 6.28 * uniform(1000000), normal(63))
    ),
    "spectrogram": Workload(lambda: plain(spectrogram, normal(128 // S, 160000), uniform(256))),
    "int4_unpack": Workload(
        lambda: plain(
            int4_unpack,
            unsigned_bytes(OUTPUTS, 2048),
            half(OUTPUTS, 32),
            unsigned_bytes(OUTPUTS, 32) >> 4,
        )
    ),
    "norm_quantise": Workload(
        lambda: plain(norm_quantise, half(TOKENS, 5120), half(TOKENS, 5120), normal(5120))
    ),
    "int8_depthwise": Workload(lambda: int8_depthwise_row(256 // S)),
}
