"""Work units: ranges of rows that are committed as one. Small units travel together, in bundles."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from rayutils.errors import cause
from rayutils.files import READ_ERRORS, InputFile

LEAST_ROW_BYTES = 100  # dictionary encoding hides the size of repeated values
BUNDLES_A_SOURCE = 32  # unless a row group holds more: it is decoded once, by one reader
MOST_SOURCES = 2000  # as Ray lays out every read task before it starts
UNITS_A_BUNDLE = 256


@dataclass(frozen=True, slots=True)
class Unit:
    file: InputFile
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


Bundle = list[Unit]  # of different files, if there are several
Columns = Callable[[InputFile], list[str]]
Shape = Callable[[Unit, pa.Table], pa.Table]


class Load(NamedTuple):
    """What was read of a bundle."""

    table: pa.Table | None
    errors: dict[str, str]  # why a file's rows are not in it


@dataclass(frozen=True)
class Source:
    """One read task."""

    bundles: int
    read: Callable[[], Iterator[Load]]


def estimated_bytes(unit: Unit) -> float:
    return unit.rows * max(unit.file.row_bytes, LEAST_ROW_BYTES)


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


def bundle(units: Sequence[Unit], bundle_bytes: float) -> list[Bundle]:
    """Whole small files share a bundle, so that they fill a model's batches."""
    bundles: list[Bundle] = []
    room = 0.0
    for unit in units:
        size = estimated_bytes(unit) if unit.rows == unit.file.rows else bundle_bytes + 1
        if size > room or len(bundles[-1]) == UNITS_A_BUNDLE:
            bundles.append([])
            room = bundle_bytes
        bundles[-1].append(unit)
        room -= size
    return bundles


def sources_of(bundles: Sequence[Bundle], columns: Columns, shape: Shape) -> list[Source]:
    """Read tasks for the bundles, in order. `shape` turns the named columns of a unit into the table to pass on."""
    tasks: list[list[Bundle]] = []
    size = max(BUNDLES_A_SOURCE, len(bundles) // MOST_SOURCES)
    for _, of_file in itertools.groupby(bundles, lambda units: units[0].file.path):
        own = list(of_file)
        starts = _group_starts(own[0][0].file)
        for _, of_group in itertools.groupby(own, lambda units: bisect.bisect(starts, units[0].start)):  # noqa: B023
            if not tasks or len(tasks[-1]) >= size:
                tasks.append([])
            tasks[-1] += of_group
    return [Source(len(task), partial(_load, task, columns, shape)) for task in tasks]


def read_units(units: Sequence[Unit], columns: Columns, shape: Shape) -> Iterator[pa.Table | str]:
    """For each unit its table, or the reason why there is none."""
    for _, of_file in itertools.groupby(units, lambda unit: unit.file.path):
        own, done = list(of_file), 0
        try:
            for unit, table in zip(own, read_ranges(own, columns(own[0].file)), strict=False):
                yield shape(unit, table)
                done += 1
        except READ_ERRORS as error:
            yield from [cause(error)] * (len(own) - done)


def read_ranges(units: Sequence[Unit], columns: list[str]) -> Iterator[pa.Table]:
    """Ascending ranges of one file, in one pass that holds little more than a unit in memory."""
    file, starts = units[0].file, _group_starts(units[0].file)
    if file.format.location.stamp() != file.version:
        raise OSError("the file changed during the run")
    groups = range(bisect.bisect(starts, units[0].start) - 1, bisect.bisect(starts, units[-1].stop - 1))
    stored = pa.schema([file.schema.field(name) for name in columns if name not in file.partitions])
    position = units[0].start  # the row after `batch`
    batches: Any = file.format.batches(groups, stored, position - starts[groups[0]])
    with closing(batches):
        batch = None
        for unit in units:
            pieces, row = [], unit.start
            while row < unit.stop:
                while batch is None or position <= row:
                    if (batch := next(batches, None)) is None:
                        raise OSError("the file has fewer rows than it had, or than its footer says")
                    position += len(batch)
                pieces.append(batch.slice(row - position + len(batch), min(unit.stop, position) - row))
                row = min(unit.stop, position)
            arrays = dict(zip(pieces[0].schema.names, pa.Table.from_batches(pieces).columns, strict=True))
            constants = {
                key: pa.repeat(pa.scalar(value, pa.string()), unit.rows) for key, value in file.partitions.items()
            }
            yield pa.table({name: (arrays | constants)[name] for name in columns})


def _load(bundles: list[Bundle], columns: Columns, shape: Shape) -> Iterator[Load]:
    results = read_units([unit for units in bundles for unit in units], columns, shape)
    for units in bundles:
        read = {unit.file.path: next(results) for unit in units}
        tables = [each for each in read.values() if not isinstance(each, str)]
        errors = {path: each for path, each in read.items() if isinstance(each, str)}
        yield Load(pa.concat_tables(tables).combine_chunks() if tables else None, errors)


def _group_starts(file: InputFile) -> list[int]:
    return list(itertools.accumulate(file.outline.group_rows, initial=0))
