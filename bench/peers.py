#!/usr/bin/env python3
"""Times rows of lazyfuse_bench on PyTorch or JAX, and prints a JSON line for each.

usage: peers.py PEER DEVICE [WORKLOAD...]
PEER:   eager | compile | joint | graphs | jax
        compile = torch.compile on the forward pass, then autograd (what most users write)
        joint   = torch.compile over torch.func, so forward and backward are one graph
        graphs  = compile, with CUDA graphs
DEVICE: cuda | cpu     (the cpu's sizes are smaller)
Without a workload, it runs the tuned set.
"""

import importlib
import json
import statistics
import sys
import time
from typing import Any

PEERS = ("eager", "compile", "joint", "graphs", "jax")
if len(sys.argv) < 3 or sys.argv[1] not in PEERS or sys.argv[2] not in ("cuda", "cpu"):
    sys.exit(__doc__)

# These read the arguments.
from peer_rows import everyday, fields, held_out, layers, tuned  # noqa: E402
from peer_rows.common import DEVICE, PEER, Run, Workload, precision, wait  # noqa: E402

# A peer always compiles, so these rows are the same work for it as others.
SAME_AS = {
    "small_replay": "small",
    "small_mlp_replay": "small_mlp_train",
    "llama_replay": "llama_decode",
    "wave_scan": "wave_grad",
}


def find(name: str) -> Workload | None:
    name = SAME_AS.get(name, name)
    kernels = tuned.ROWS | tuned.PRODUCTS | everyday.ROWS | fields.ROWS
    kernels |= held_out.ROWS | layers.ROWS
    if kernel := kernels.get(name):
        return kernel
    # Importing PyTorch's models changes its settings, so the kernels are timed without them.
    models = importlib.import_module(f"peer_rows.{'jax' if PEER == 'jax' else 'torch'}_models")
    model: Workload | None = models.ROWS.get(name)
    return model


def seconds_per_call(run: Run, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        out = run()
    wait(out)
    return (time.perf_counter() - start) / calls


def measure(name: str) -> dict[str, Any]:
    row: dict[str, Any] = {"peer": PEER, "device": DEVICE, "workload": name}
    workload = find(name)
    if workload is None:
        return row | {"error": "it has no such row"}
    try:
        with precision(workload):
            run = workload.make()
            row["first_ms"] = round(1e3 * seconds_per_call(run, 1), 1)
            seconds_per_call(run, 3)  # A CUDA graph is recorded in these.
            calls = max(2, min(200, int(0.03 / seconds_per_call(run, 3))))
            median = statistics.median(seconds_per_call(run, calls) for _ in range(7))
        row["us"] = round(1e6 * median, 1)
        if workload.flops:
            row["tflop_s"] = round(workload.flops / median / 1e12, 3)
    except Exception as error:  # noqa: BLE001 (a peer that cannot run a workload is a result too)
        row["error"] = repr(error)[:200]
    return row


for name in sys.argv[3:] or tuned.ROWS:
    print(json.dumps(measure(name)), flush=True)
