"""The contract of a stage, and the working columns that stages share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from detectors.hub import Model
from detectors.needs import Floats, Need

Transform = Callable[[pa.Table], pa.Table]

# Working columns start with a dot. The output has none.
TEXT = ".text"  # the input
STATUS = ".status"  # null until something goes wrong
WINDOWS = ".windows"  # list<string>; empty for a text that cannot be scored
COVERAGE = ".coverage"
REWRITES = ".rewrites"  # list<list<string>>: rewrite, then window
CUTS = ".cuts"  # likewise, with the `Cuts` of each window; only for adaptive K
PASSAGES = ".passages"  # list<struct>: for each document, a table of its passages that stages can work on
UNCERTAIN = ".uncertain"  # the gate's answer


class Stage(ABC):
    """A small picklable description of a step. The models exist only in what `load` returns."""

    pool: ClassVar[str | None] = None  # the kind of actor it needs; a stage without one runs beside its neighbour
    auto_means: ClassVar[str] = "auto"  # the weights that it holds under `--precision auto`

    @abstractmethod
    def load(self) -> Transform: ...

    def models(self) -> tuple[Model, ...]:
        return ()

    def weight_bytes(self, precision: str, on_gpu: bool) -> float:
        precision = self.auto_means if precision == "auto" else precision
        return sum(model.weight_bytes(precision, on_gpu) for model in self.models())

    def flops_per_token(self) -> float:
        """The arithmetic that it spends on the average token of input."""
        return 0.0


@dataclass(frozen=True)
class Finish(Stage):
    """Drops the working columns, and puts those of the schema in order after the caller's own."""

    schema: pa.Schema

    def load(self) -> Transform:
        return self._finish

    def _finish(self, table: pa.Table) -> pa.Table:
        carried = [name for name in table.column_names if not name.startswith(".") and name not in self.schema.names]
        return table.select([*carried, *self.schema.names]).cast(pa.schema([*map(table.field, carried), *self.schema]))


def load_all(stages: Sequence[Stage]) -> Transform:
    transforms = [stage.load() for stage in stages]

    def fold(table: pa.Table) -> pa.Table:
        for transform in transforms:
            table = transform(table)
        return table

    return fold


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)


def with_reasons(table: pa.Table, reasons: Sequence[str | None], overrule: bool = False) -> pa.Table:
    """Record why rows are not fully scored. A row keeps its first reason, unless that is overruled."""
    pairs = zip(table[STATUS].to_pylist(), reasons, strict=True)
    merged = [(new or old) if overrule else (old or new) for old, new in pairs]
    return with_column(table, STATUS, pa.array(merged, pa.string()))


def feature(table: pa.Table, need: Need) -> Floats:
    column = table[need.column]
    return ragged_to_matrix(column.to_pylist()) if need.of_rewrites else column.to_numpy()


def ragged_to_matrix(rows: Sequence[Sequence[float | None] | None]) -> Floats:
    """(documents, rewrites), with NaN where a document has fewer rewrites than another."""
    matrix = np.full((len(rows), max((len(row or ()) for row in rows), default=0) or 1), np.nan)
    for index, row in enumerate(rows):
        matrix[index, : len(row or ())] = row or ()
    return matrix
