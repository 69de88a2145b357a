"""What a scan will cost: by arithmetic before it starts, or by timing a small sample."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa

from detectors.stages.base import TEXT, load_all
from jobs.columns import Layout
from jobs.execution import BYTES_A_TOKEN, Execution
from rayutils.units import Unit, estimated_bytes, read_units

SAMPLE_SECONDS = 8  # at least two documents, however long they take
SAMPLE_PLACES = 16
MOST_SAMPLE_ROWS = 2000
NOTHING_TO_DO = {"dry_run": True, "rows_to_score": 0, "sample_rows": 0, "seconds": 0, "pools": []}


def describe_cost(execution: Execution, gaps: Sequence[Unit]) -> str:
    text_bytes = sum(map(estimated_bytes, gaps))
    flops = (
        sum(stage.flops_per_token() for group in execution.groups for stage in group.stages)
        * text_bytes
        / BYTES_A_TOKEN
    )
    seconds = execution.estimated_seconds(text_bytes) / execution.workers
    devices = f"{execution.workers} {'GPU' if execution.hardware.gpus else 'CPU'}(s)"
    return f"Estimated cost: {flops / 1e12:,.1f} TFLOP, very roughly {duration(seconds)} on {devices}"


def forecast(execution: Execution, gaps: Sequence[Unit], layout: Layout) -> dict[str, Any]:
    """Time each pool's stages in this process, and scale that by the size of the job and of the hardware."""
    rows, text_bytes = sum(gap.rows for gap in gaps), sum(map(estimated_bytes, gaps))
    seconds, sample_rows = execution.estimated_seconds(text_bytes) / execution.workers, 0
    on_gpu = bool(execution.hardware.gpus)
    if not on_gpu or execution.local_gpus():  # a machine without a GPU cannot time one
        execution.fetch_weights()
        here = 1 if on_gpu or not execution.has_models else _cores_in_use()
        wanted = rows * SAMPLE_SECONDS * here / execution.estimated_seconds(text_bytes)
        table = _sample(gaps, layout, int(min(max(wanted, 2), MOST_SAMPLE_ROWS, rows)))
        sample_rows = len(table)
        # By size where the footers tell it; a sample larger than they say means dictionary encoding, so by rows.
        scale = text_bytes / max(table[TEXT].nbytes, 1)
        scale = scale if 0.25 < scale * sample_rows / rows < 4 else rows / max(sample_rows, 1)
        for place, group in enumerate(execution.groups):
            transform = load_all(group.stages)
            started = time.perf_counter()
            table = transform(table)
            execution.costs[place] = time.perf_counter() - started
        seconds = sum(execution.costs) * scale * here / execution.workers
    shares = np.array(execution.costs) / sum(execution.costs)
    return {
        "dry_run": True,
        "rows_to_score": rows,
        "sample_rows": sample_rows,
        "seconds": seconds,
        "pools": [
            asdict(pool) | {"cost_share": share} for pool, share in zip(execution.pools(), shares.tolist(), strict=True)
        ],
    }


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.1f} {unit}"
    return f"{seconds:.0f} s"


def _cores_in_use() -> int:
    from detectors.engine.device import cores_in_use

    return cores_in_use()


def _sample(gaps: Sequence[Unit], layout: Layout, rows: int) -> pa.Table:
    """Short runs of rows from evenly spread places."""
    ends = np.cumsum([gap.rows for gap in gaps])
    places = min(rows, SAMPLE_PLACES)
    units = []
    for offset in np.arange(places) * int(ends[-1]) // places:
        index = int(np.searchsorted(ends, offset, side="right"))
        start = gaps[index].stop - int(ends[index] - offset)
        units.append(Unit(gaps[index].file, start, min(start + rows // places, gaps[index].stop)))
    tables = read_units(units, layout.columns, layout.shape)
    empty = layout.schema.append(pa.field(TEXT, pa.large_binary())).empty_table()
    return pa.concat_tables([empty, *(table for table in tables if not isinstance(table, str))])
