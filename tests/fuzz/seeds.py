"""Writes the fuzzers' first inputs, in a folder for each format.

usage: seeds.py FOLDER
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

lf, npy, safetensors = (Path(sys.argv[1], name) for name in ("lf", "npy", "safetensors"))
for folder in lf, npy, safetensors:
    folder.mkdir(parents=True, exist_ok=True)

for stored in Path(__file__).parents[1].glob("ir/lf/*.lf"):
    shutil.copy(stored, lf)
(lf / "short.lf").write_text("lazyfuse 1\nx = input : float32[3, 4]\ny = neg x\nreturn y\n")
for dtype in "?", "u1", "<i2", ">i4", "<f2", ">f8":
    grid = np.arange(6).reshape(2, 3).astype(dtype)
    arrays = {"grid": grid, "fortran": grid.T, "empty": grid[:0], "scalar": grid[1, 1, ...]}
    for name, array in arrays.items():
        np.save(npy / f"{name}-{grid.dtype.name}.npy", array)
    save_file(arrays, safetensors / grid.dtype.name, metadata={"format": "np"})
