"""Runs each contender in a fresh process, so that none inherits another's caches or allocator settings."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers

from benchmarks.contenders import Scores
from benchmarks.published import DEVICE

os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class Timed:
    seconds: float
    scores: list[float]


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


@torch.no_grad()
def time_contender(load: Callable[[], Scores], warm_up: list[str], workloads: Sequence[list[str]]) -> list[Timed]:
    """Loading and the first call are not counted."""
    score, results = load(), []
    score(warm_up)
    for texts in workloads:
        started = time.perf_counter()
        scores = score(texts)
        results.append(Timed(time.perf_counter() - started, scores))
    return results


def time_scan(options: dict[str, Any], texts: list[str]) -> tuple[Timed, float]:
    """`scan` on its own Ray: the time from its first work to its last commit, and the rest."""
    from jobs import scan

    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(pa.table({"text": texts}), Path(folder, "in.parquet"))
        started = time.perf_counter()
        summary = scan(Path(folder, "in.parquet"), Path(folder, "out"), **options)
        whole, table = time.perf_counter() - started, pq.read_table(Path(folder, "out/scores")).sort_by("source_row")
    working = summary["throughput"]["seconds"] - summary["throughput"]["startup_seconds"]
    return Timed(
        working, table[f"score_{options.get('detectors', 'ensemble').split(',')[0]}"].to_pylist()
    ), whole - working


@torch.no_grad()
def ceilings() -> dict[str, float]:
    """FLOP/s of the best route to a large matrix product in each precision, on all cores or on the GPU."""
    from detectors.engine.device import Device
    from detectors.engine.linear import TunedLinear
    from detectors.settings import EngineSettings

    device = Device.choose(EngineSettings())
    rows, width = (8192, 8192) if DEVICE == "cuda" else (1024, 768)
    weight, best = torch.randn(4 * width, width), {}
    for dtype in device.dtypes:
        inputs, stock = (each.to(DEVICE, dtype) for each in (torch.randn(rows, width), weight))
        tuned = TunedLinear(weight, None, device)
        for route in (tuned, lambda x, stock=stock: x @ stock.T):

            def products(_: int, route: Any = route, inputs: Any = inputs, dtype: Any = dtype) -> None:
                with device.computing_in(dtype):
                    [route(inputs) for _ in range(4)][-1][0, 0].item()

            seconds = []
            for _ in range(8):
                started = time.perf_counter()
                device.map(products, range(device.lanes))
                seconds.append(time.perf_counter() - started)
            name = str(dtype).removeprefix("torch.")
            best[name] = max(best.get(name, 0), 4 * device.lanes * 2 * rows * weight.numel() / np.min(seconds))
    return best
