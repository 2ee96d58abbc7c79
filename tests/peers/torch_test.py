"""Compares every op's values, gradients and result dtype with PyTorch's.

The oracle runs the library's own composites and derivative rules, so only a peer can show that
those mean what users expect. usage: torch_test.py OPS_FOR_TORCH
"""

import math
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

try:
    import torch
    import torch.nn.functional as F
    from safetensors.torch import load_file, save_file
except ImportError as error:
    print(f"Skipped: {error}")
    sys.exit(77)

SIDE = 16
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OTHERS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
GRADIENTS = "gradients of "
INF, NAN = float("inf"), float("nan")
EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, -3, 6, 20, -20, INF, -INF, NAN]

EXPLAINED = [
    # docs/semantics.md has a rule for these.
    r"uint8: torch\.(cum)?(sum|prod)\(.*: torch.uint64 ",
    r"uint8: torch\.(any|all)\(.*: torch.bool ",
    r"bool: torch\.square\(x\): torch.bool ",
    r"int\d+: F\.(l1_loss|avg_pool\dd|interpolate)\(.*: torch.float32 ",
    r"edges: (gradients of )?x \*\* 0.5:",
    r"edges: gradients of (F\.max_pool\dd|x\.scatter_reduce.*'am(ax|in)'|torch\.cumprod)",
    r"edges: (gradients of )?F\.(gelu|silu|mish|interpolate)\(.* and not nan",
    r"edges: gradients of torch\.(copysign|linalg\.vector_norm)\(.* and not nan",
    r"edges: gradients of torch\.linalg\.vector_norm\(x, float\('-?inf'\).* nan and not 0.0",
    r"gradients of torch\.(acosh|digamma)\(x\): .* nan and not ",
    r"edges: (torch\.searchsorted|x\.unique\(return_inverse)",
    r"edges: F\.(hardswish|binary_cross_entropy_with_logits)\(.* and not nan",
    r"edges: gradients of F\.cross_entropy\(.*ignore_index.* 0.0 and not nan",
    r"edges: gradients of F\.grid_sample\(.*'bilinear', '(border|reflection)'.* 0.0 and not nan",
    # PyTorch's overflow at 89, where exp does but the result fits.
    r"torch\.(sinh|cosh)\(x\): .* -?2\.2448\d*e\+38 and not -?inf",
    # PyTorch multiplies by a float32 sixth.
    r"float64: gradients of F\.hardsigmoid",
]
# These differ on some machines only.
POSSIBLE = [
    # Its terms are far larger than their sum. With magnitudes alone, they are compared.
    r"float(32|64): gradients of torch\.cumprod\(x, 1\)",
    # With fewer keys than fill a vector, PyTorch gives 0 for a query of NaN.
    r"edges: attend\(.*is_causal.* nan and not 0.0",
]
ROUNDINGS = 16
MORE_ROUNDINGS = {
    # PyTorch's own float64 is further than that from the truth.
    r"float64: .*F\.interpolate\(.*'bicubic'": 64,  # It rounds the places of the pixels.
    r"float64: (torch\.digamma|gradients of torch\.lgamma)": 64,  # It rounds pi * x.
    r"float64: gradients of torch\.digamma": 2**23,  # Its series stops at nine digits.
    # Sixteen terms, each several times a pixel, cancel where the image is flat.
    r"float(32|64): gradients of F\.grid_sample\(.*'bicubic'": 64,
}


def divide(x, y):
    return x / y if x.is_floating_point() else torch.div(x, y, rounding_mode="trunc")


def in_eighths(x):
    return x + ((x * 8).round() / 8 - x).detach()


def in_torch(expression, x, y):
    count = torch.arange(SIDE * SIDE)
    names = {
        "torch": torch,
        "F": F,
        "divide": divide,
        "at": (count * count % 7).reshape(SIDE, SIDE),
        "image": lambda t: t.reshape(1, 2, -1, SIDE),
        "signal": lambda t: t.reshape(2, 4, 32),
        "volume": lambda t: t.reshape(1, 2, 4, 4, 8),
        "part": lambda t, *shape: t.flatten()[: math.prod(shape)].reshape(shape),
        "grid": lambda t, *shape: names["part"](in_eighths(t.nan_to_num(1, 1, 1)), *shape) / 4,
        "attend": F.scaled_dot_product_attention,
        "filter": lambda t, groups: t.flatten()[: 24 // groups].reshape(2, 2 // groups, 2, 3),
    }
    if not expression.startswith(GRADIENTS):
        return eval(expression, names | {"x": x, "y": y})
    x, y = x.clone().requires_grad_(), y.clone().requires_grad_()
    value = in_torch(expression.removeprefix(GRADIENTS), x, y)
    if not value.requires_grad:
        return torch.zeros(2, SIDE, SIDE, dtype=x.dtype)
    cotangent = (torch.arange(value.numel()) % 3 + 1).reshape(value.shape).to(value.dtype)
    return torch.stack(torch.autograd.grad(value, (x, y), cotangent, materialize_grads=True))


def inputs():
    torch.manual_seed(0)
    for dtype in FLOATS:
        yield f"random {dtype}", *(3 * torch.randn(2, SIDE, SIDE)).to(dtype)
    x = torch.tensor(EDGES).expand(SIDE, SIDE).contiguous()
    yield "edges", x, x.T.contiguous()
    for dtype in OTHERS:
        x = torch.randint(-128, 128, (SIDE, SIDE))
        y = torch.randint(1, 8, (SIDE, SIDE)) * (x.T.sign() | 1)
        yield f"random {dtype}", *(t > 0 if dtype == torch.bool else t.to(dtype) for t in (x, y))


def difference(expression, ours, x, y):
    theirs = in_torch(expression, x, y)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype} {list(ours.shape)}, not {theirs.dtype} {list(theirs.shape)}"
    if ours.is_floating_point():
        # PyTorch rounds more often than we do, so its float64 stands for the truth. Terms of about
        # the typical size may cancel, and in a gradient so may the cotangents, which are near 1.
        eps = max(torch.finfo(t.dtype).eps for t in (ours, x) if t.is_floating_point())
        if x.is_floating_point():
            theirs = in_torch(expression, x.double(), y.double()).to(ours.dtype)
        typical = theirs[theirs.isfinite()].abs().double().median().nan_to_num(0).item()
        scale = max(typical, 1) if expression.startswith(GRADIENTS) else typical
        label = f"{x.dtype}: {expression}"
        more = (count for each, count in MORE_ROUNDINGS.items() if re.search(each, label))
        error = eps * next(more, ROUNDINGS)
        close = torch.isclose(ours.double(), theirs.double(), error, error * scale, True)
    else:
        close = ours == theirs
    if close.all():
        return None
    where = (~close).nonzero()[0].tolist()
    return f"{(~close).sum()} differ; at {where}, {ours[*where]} and not {theirs[*where]}"


def torch_takes(expression, x, y):
    try:
        in_torch(expression, x, y)
    except (RuntimeError, TypeError):
        return False
    return True


def our_results(case):
    """By expression, with None for one that lazyfuse refuses."""
    _, x, y = case
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "inputs"), Path(folder, "results")
        save_file({"x": x.clone(), "y": y.clone()}, given)
        command = [sys.argv[1], given, results]
        refused = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        return load_file(results) | dict.fromkeys(refused.splitlines())


def outcomes():
    """For each result that PyTorch has, its label and how ours differs, if it does."""
    cases = list(inputs())
    with ThreadPoolExecutor(os.cpu_count()) as pool:  # Each case compiles hundreds of kernels.
        for (label, x, y), results in zip(cases, pool.map(our_results, cases), strict=True):
            for expression, ours in results.items():
                if torch_takes(expression, x, y):
                    fault = "refused" if ours is None else difference(expression, ours, x, y)
                    yield f"{label}: {expression}", fault


def main():
    found = dict(outcomes())
    differing = [f"{label}: {fault}" for label, fault in found.items() if fault]
    known = EXPLAINED + POSSIBLE
    faults = [line for line in differing if not any(re.search(each, line) for each in known)]
    faults += [
        f"Nothing matches {each}"
        for each in EXPLAINED
        if not any(re.search(each, line) for line in differing)
    ]
    print(*faults, f"{len(found)} results, of which {len(differing)} differ", sep="\n")
    return 1 if faults else 0


sys.exit(main())
