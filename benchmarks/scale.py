"""How a `--preset screen` job and its reports grow: with rows, with files, with work units and with stored scores.

python -m benchmarks.scale FOLDER [--only rows,files,plan,report] [--pages FILE]

FOLDER needs about 3 GB. Each case runs in a fresh process, whose own peak memory is the driver's.
"""

import argparse
import resource
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.workloads import texts_of
from jobs import report, scan
from jobs.output import OutputFolder, earlier_scan
from jobs.reporter import Reporter

GROUP_ROWS = 50_000
CHARACTERS = 2000  # of a document, so that a million are 2 GB


def write_corpus(path: Path, rows: int, pages: Path | None, first: int = 0) -> None:
    prose = " ".join(texts_of("pages", pages, 1000 if rows > 100 else 5))
    starts = np.random.default_rng(first).integers(len(prose) - CHARACTERS, size=rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    schema = pa.schema({"id": pa.int64(), "url": pa.string(), "label": pa.string(), "text": pa.string()})
    with pq.ParquetWriter(path, schema, compression="none") as writer:
        for row in range(0, rows, GROUP_ROWS):
            own = starts[row : row + GROUP_ROWS]
            columns = [np.arange(len(own)) + first + row, [f"https://site{at % 100_000}.example/{at}" for at in own]]
            columns += [np.where(own % 2, "human", "machine"), [prose[at : at + CHARACTERS] for at in own]]
            writer.write_table(pa.table(columns, schema=schema))


def write_small_files(folder: Path, count: int, pages: Path | None) -> None:
    write_corpus(folder / "all.parquet", 2 * count, pages)
    table = pq.read_table(folder / "all.parquet")
    (folder / "all.parquet").unlink()
    for number in range(count):
        pq.write_table(table[2 * number : 2 * number + 2], folder / f"{number}.parquet")


def run_scan(corpus: Path) -> str:
    summary = scan(corpus, corpus.with_name(f"{corpus.stem}-out"), preset="screen", label_column="none", overwrite=True)
    speed = summary["throughput"]
    working = speed["seconds"] - speed["startup_seconds"]
    busy = speed["pool_busy_seconds"]["screen"] / working
    return f"{summary['rows']:,} rows, {summary['rows'] / working:,.0f} a second; {busy:.2f} actors busy on average"


class _UntilFirstUnit(Reporter):
    def advance(self, rows: int, began: float) -> None:
        raise InterruptedError


def plan_units(corpus: Path) -> str:
    options = {"preset": "screen", "label_column": "none", "unit_rows": 1, "overwrite": True}
    with suppress(InterruptedError):
        scan(corpus, corpus.with_name("planned"), reporter=_UntilFirstUnit(), **options)
    return "a million units, until the first is committed and Ray has stopped"


def store_copies(corpus: Path, out: Path, rows: int) -> None:
    """Labelled scores, copied under the names of other files until there are enough."""
    shutil.rmtree(out, ignore_errors=True)
    scan(corpus, out, preset="screen", group_by="url")
    with earlier_scan(out) as (folder, state):
        parts = folder.store.parts()
        for copy in range(1, rows // state.input_rows):
            for part in parts:
                name = part.location.name.replace(part.file_key, f"{copy:016x}")
                shutil.copyfile(part.location.uri, (folder.store.folder / name).uri)
        OutputFolder(out).write_state(replace(state, input_rows=rows))


def run_report(out: Path) -> str:
    summary = report(out)
    return f"{summary['rows']:,} labelled rows, grouped by site"


def _timed(case: Callable[[], str | None]) -> str:
    started = time.perf_counter()
    result = case()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return f"{time.perf_counter() - started:.1f} s | {peak:.2f} GB | {result}"


def apart(case: Callable[[], str | None]) -> str:
    with get_context("spawn").Pool(1) as process:
        return process.apply(_timed, (case,))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="rows,files,plan,report")
    parser.add_argument("--pages", type=Path, help="a Parquet file of texts to cut the documents from")
    options = parser.parse_args()
    folder, cases = options.folder.resolve(), options.only.split(",")
    small, large, tiny, stored = (folder / name for name in ("small.parquet", "large.parquet", "tiny", "stored"))
    for path, rows in ((small, 100_000), (large, 1_000_000)):
        if not path.exists():
            apart(partial(write_corpus, path, rows, options.pages))
    print("| case | time | peak memory | |\n|---|--:|--:|---|")
    for path in (small, large) if "rows" in cases else ():
        print(f"| one file of {path.stat().st_size / 1e9:.1f} GB | {apart(partial(run_scan, path))} |", flush=True)
    if "files" in cases:
        apart(partial(write_small_files, tiny, 10_000, options.pages))
        print(f"| 10,000 files | {apart(partial(run_scan, tiny))} |", flush=True)
    if "plan" in cases:
        print(f"| planning | {apart(partial(plan_units, large))} |", flush=True)
    if "report" in cases:
        apart(partial(store_copies, small, stored, 10_000_000))
        print(f"| summary and report | {apart(partial(run_report, stored))} |")


if __name__ == "__main__":
    main()
