"""Work units: ranges of rows that are read, processed and committed as one."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from rayutils.files import READ_ERRORS, InputFile, cause, version_of

LEAST_ROW_BYTES = 100  # dictionary encoding hides the size of repeated values
UNITS_A_SOURCE = 32  # unless a row group holds more: it is decoded once, by one reader
_READ_ROWS = 256


@dataclass(frozen=True, slots=True)
class Unit:
    file: InputFile
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Source:
    """One read task. It gives a table for each of its units, or the reason why it cannot."""

    units: int
    read: Callable[[], Iterator[pa.Table | str]]


def estimated_bytes(unit: Unit) -> float:
    file = unit.file
    return unit.rows * max(sum(file.group_bytes) / max(file.rows, 1), LEAST_ROW_BYTES)


def cut(gaps: Sequence[Unit], unit_bytes: float, unit_rows: int | None = None) -> list[Unit]:
    """Cut ranges evenly into units of about `unit_bytes`, or of at most `unit_rows` if that is given."""
    units = []
    for gap in gaps:
        count = (
            -(-gap.rows // unit_rows) if unit_rows else min(max(round(estimated_bytes(gap) / unit_bytes), 1), gap.rows)
        )
        bounds = (gap.start + gap.rows * part // count for part in range(count + 1))
        units += [Unit(gap.file, start, stop) for start, stop in itertools.pairwise(bounds)]
    return units


def sources_of(
    units: Sequence[Unit], columns: Callable[[InputFile], list[str]], shape: Callable[[Unit, pa.Table], pa.Table]
) -> list[Source]:
    """Read tasks for the units, in order. `shape` turns the named columns of a unit into the table to pass on."""
    batches: list[list[Unit]] = []
    for _, of_file in itertools.groupby(units, lambda unit: unit.file.path):
        own = list(of_file)
        starts = _group_starts(own[0].file)
        for _, of_group in itertools.groupby(own, lambda unit: bisect.bisect(starts, unit.start)):  # noqa: B023
            if not batches or len(batches[-1]) >= UNITS_A_SOURCE:
                batches.append([])
            batches[-1] += of_group
    return [Source(len(batch), partial(_read, batch, columns, shape)) for batch in batches]


def read_ranges(units: Sequence[Unit], columns: list[str]) -> Iterator[pa.Table]:
    """Ascending ranges of one file, in one pass that holds little more than a unit in memory."""
    file, starts = units[0].file, _group_starts(units[0].file)
    if version_of(file.path) != file.version:
        raise OSError("the file changed during the run")
    groups = range(bisect.bisect(starts, units[0].start) - 1, bisect.bisect(starts, units[-1].stop - 1))
    stored = [name for name in columns if name not in file.partitions]
    with pq.ParquetFile(file.path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True) as parquet:
        # One row group at a time, so that damage in a later one does not cost this one.
        batches = (
            batch
            for group in groups
            for batch in parquet.iter_batches(_READ_ROWS, row_groups=[group], columns=stored, use_threads=False)
        )
        batch, position = None, starts[groups[0]]  # `position` is the row after `batch`
        for unit in units:
            pieces, row = [], unit.start
            while row < unit.stop:
                while batch is None or position <= row:
                    if (batch := next(batches, None)) is None:
                        raise OSError("the file has fewer rows than its footer says")
                    position += len(batch)
                pieces.append(batch.slice(row - position + len(batch), min(unit.stop, position) - row))
                row = min(unit.stop, position)
            arrays = dict(zip(pieces[0].schema.names, pa.Table.from_batches(pieces).columns, strict=True))
            constants = {
                key: pa.repeat(pa.scalar(value, pa.string()), unit.rows) for key, value in file.partitions.items()
            }
            yield pa.table({name: (arrays | constants)[name] for name in columns})


def _read(
    units: list[Unit], columns: Callable[[InputFile], list[str]], shape: Callable[[Unit, pa.Table], pa.Table]
) -> Iterator[pa.Table | str]:
    for _, of_file in itertools.groupby(units, lambda unit: unit.file.path):
        own, done = list(of_file), 0
        try:
            for unit, table in zip(own, read_ranges(own, columns(own[0].file)), strict=False):
                yield shape(unit, table)
                done += 1
        except READ_ERRORS as error:
            yield from [cause(error)] * (len(own) - done)


def _group_starts(file: InputFile) -> list[int]:
    return list(itertools.accumulate(file.group_rows, initial=0))
