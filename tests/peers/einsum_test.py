"""Compares einsum with NumPy's on generated equations.

usage: einsum_test.py EINSUM_FOR_NUMPY
"""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

try:
    import numpy as np
except ImportError as error:
    print(f"Skipped: {error}. scripts/setup installs it.")
    sys.exit(77)

EINSUM = sys.argv.pop(1)
LETTERS = list("abcdeAZ")


def draw(random):
    """With diagonals, ellipses, dims that broadcast, empty dims, and results that are implied."""
    extents = {letter: random.choice([1, 2, 2, 3, 3, 4, 5]) for letter in LETTERS}
    if random.random() < 0.05:
        extents["a"] = 0
    batch = random.integers(1, 4, 2).tolist()
    dtype = random.choice(["f4", "f8", "i4", "i8"])
    terms, operands = [], []
    for _ in range(random.integers(1, 6)):
        term = random.choice(LETTERS, random.integers(0, 4)).tolist()
        shape = [1 if term.count(c) == 1 and random.random() < 0.1 else extents[c] for c in term]
        if random.random() < 0.25:
            place = random.integers(0, len(term) + 1)
            term.insert(place, "...")
            shape[place:place] = [random.choice([1, n, n]) for n in batch[random.integers(0, 3) :]]
        terms.append("".join(term))
        operands.append(random.integers(-3, 4, shape).astype(dtype))
    equation = random.choice([",", " , "]).join(terms)
    if random.random() < 0.25:
        return equation, operands
    kept = [letter for letter in LETTERS if letter in equation and random.random() < 0.5]
    kept += ["..."] if "..." in equation else []
    return f"{equation}->{''.join(random.permutation(kept))}", operands


class EinsumTest(unittest.TestCase):
    def test_generated_equations(self):
        random = np.random.default_rng(0)
        cases = [draw(random) for _ in range(200)]
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        arrays = {f"{n}.{k}": x for n, (_, xs) in enumerate(cases) for k, x in enumerate(xs)}
        np.savez_compressed(folder / "operands.npz", **arrays)
        equations = "".join(f"{equation}\n" for equation, _ in cases)
        command = [EINSUM, folder / "operands.npz", folder / "results.npz"]
        subprocess.run(command, input=equations, text=True, check=True)
        with np.load(folder / "results.npz") as results:
            for n, (equation, operands) in enumerate(cases):
                with self.subTest(equation=equation, shapes=[x.shape for x in operands]):
                    expected = np.einsum(equation, *operands)
                    np.testing.assert_array_equal(results[str(n)], expected, strict=True)


if __name__ == "__main__":
    unittest.main()
