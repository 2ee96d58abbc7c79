"""Compares the ops on unsigned dtypes with NumPy's, since PyTorch has few for the wider ones.

usage: unsigned_test.py OPS_FOR_TORCH
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import ml_dtypes
    import numpy as np
    from safetensors.numpy import load_file, save_file
except ImportError as error:
    print(f"Skipped: {error}. scripts/setup installs it.")
    sys.exit(77)

OPS = sys.argv.pop(1)
SIDE = 16
AT = (np.arange(SIDE * SIDE) ** 2 % 7).reshape(SIDE, SIDE)
ROWS = np.arange(SIDE)[:, None]

OPERATORS = ["+", "-", "*", "&", "|", "^", "<<", ">>", "==", "!=", "<", "<=", ">", ">="]
ALIKE = [f"x {sign} y" for sign in OPERATORS] + ["-x", "~x", "x + 2", "3 - x", "x ** 2", "2 ** x"]
ALIKE += ["x @ y[0]", "x.T", "x[-3, 1:-1:2]"]
CALLS = {
    "(x)": "logical_not abs sign square floor ceil round trunc isnan isinf isfinite sum argmax",
    "(x, y)": "fmod floor_divide remainder logical_and logical_or maximum minimum pow matmul",
    "(x, 1)": "sum prod any all amax amin argmax argmin cumsum cumprod tril triu",
    "(x, 3)": "remainder floor_divide",
    "(x > y, x, y)": "where",
    "([x, y], 1)": "stack",
}

# Each result is stored under the expression that gives it in PyTorch. These say it in NumPy.
EXACT = {
    **{expression: expression for expression in ALIKE},
    **{f"torch.{f}{rest}": f"np.{f}{rest}" for rest, names in CALLS.items() for f in names.split()},
    "divide(x, y)": "x // y",
    "torch.clamp_min(x, y)": "np.maximum(x, y)",
    "torch.clamp_max(x, y)": "np.minimum(x, y)",
    "torch.clamp(x, 0, 2)": "np.clip(x, 0, 2)",
    "x.masked_fill(y > 0, 1)": "np.where(y > 0, 1, x)",
    "x.to(torch.float16)": "x.astype('f2')",
    "x.to(torch.bool)": "x != 0",
    "x + y.double()": "x + y.astype('f8')",
    "x * 0.5": "x.astype('f4') * 0.5",
    "torch.true_divide(x, y)": "x.astype('f4') / y.astype('f4')",
    "torch.sqrt(x)": "np.sqrt(x.astype('f4'))",
    "F.relu(x)": "x",
    "F.relu6(x)": "np.minimum(x, 6)",
    "x.max(0).values": "x.max(0)",
    "x.min(0).indices": "x.argmin(0)",
    "x.cummax(0).values": "np.maximum.accumulate(x)",
    "x.cummin(0).indices": "np.maximum.accumulate(ROWS * (x == np.minimum.accumulate(x)))",
    "x.sort(stable=True).values": "np.sort(x)",
    "x.sort(stable=True, descending=True).indices": "np.argsort(~x, stable=True)",
    "x.detach().topk(3).values": "np.sort(x)[:, :-4:-1]",
    "F.pad(x, (1, -2, 0, 3), value=1)": "np.pad(x[:, :-2], [(0, 3), (1, 0)], constant_values=1)",
    "F.pad(image(x), (3, 1, 2, 0), 'replicate')": "padded(x, 'edge')",
    "F.pad(image(x), (3, 1, 2, 0), 'reflect')": "padded(x, 'reflect')",
    "F.pad(image(x), (3, 1, 2, 0), 'circular')": "padded(x, 'wrap')",
    "x.flip(0)": "x[::-1]",
    "x.roll(-3, 1)": "np.roll(x, -3, 1)",
    "x.repeat(2, 3)": "np.tile(x, (2, 3))",
    "torch.cat([x, y], 1)": "np.hstack([x, y])",
    "x.gather(0, at)": "np.take_along_axis(x, AT, 0)",
    "x.index_select(1, at[0])": "x[:, AT[0]]",
    "x.scatter_add(1, at, y)": "scattered(np.add, x, (ROWS, AT), y)",
    "x.index_add(0, at[0], y)": "scattered(np.add, x, AT[0], y)",
    "x.scatter_reduce(1, at, y, 'prod')": "scattered(np.multiply, x, (ROWS, AT), y)",
    "x.scatter_reduce(1, at, y, 'amax')": "scattered(np.maximum, x, (ROWS, AT), y)",
    "x.scatter_reduce(1, at, y, 'amin')": "scattered(np.minimum, x, (ROWS, AT), y)",
}


def padded(x, mode):
    return np.pad(x.reshape(1, 2, -1, SIDE), [(0, 0), (0, 0), (2, 0), (3, 1)], mode)


def scattered(combine, base, where, values):
    result = base.copy()
    combine.at(result, where, values)
    return result


def inputs(dtype):
    """No y is 0, since NumPy's quotient by 0 is its own choice."""
    random = np.random.default_rng(0)
    most, bits = np.iinfo(dtype).max, np.iinfo(dtype).bits
    x, y = random.integers(1, most, (2, SIDE, SIDE), dtype, endpoint=True)
    yield "random", x, y
    small = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1]
    large = [most // 3, most // 2 - 1, most // 2, most // 2 + 1, most // 2 + 2, most - 2, most - 1]
    x = np.tile(np.array([*small, *large, most], dtype), (SIDE, 1))
    yield "edges", x, np.maximum(x.T, 1).copy(order="C")


def in_lazyfuse(x, y):
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "inputs"), Path(folder, "results")
        save_file({"x": x, "y": y}, given)
        subprocess.run([OPS, given, results], check=True, stdout=subprocess.DEVNULL)
        return load_file(results)


class LikeNumPy(unittest.TestCase):
    def test_values_and_dtypes(self):
        for dtype in ["uint8", "uint16", "uint32", "uint64"]:
            for label, x, y in inputs(dtype):
                ours = in_lazyfuse(x, y)
                self.assertEqual(ours["x.to(torch.bfloat16)"].dtype, ml_dtypes.bfloat16)
                for name, expression in EXACT.items():
                    with self.subTest(f"{label} {dtype}: {name}"), np.errstate(over="ignore"):
                        theirs = eval(expression, globals(), {"x": x, "y": y})
                        np.testing.assert_array_equal(ours[name], theirs, strict=True)


unittest.main()
