"""Reads a data set's labels as `human` and `machine`, and never guesses which is which."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from detectors.errors import InputError
from detectors.stages.judge import HUMAN, MACHINE

_SAME = {"true": "1", "false": "0", "1.0": "1", "0.0": "0"}
_MISSING = {"", "nan"}


def distinct_labels(column: pa.ChunkedArray) -> set[str]:
    return {_canonical(value) for value in pc.unique(column.cast(pa.string())).drop_null().to_pylist()} - _MISSING


@dataclass(frozen=True)
class LabelCoding:
    machine: frozenset[str]

    @classmethod
    def of(cls, machine_labels: Collection[str]) -> "LabelCoding":
        return cls(frozenset(map(_canonical, machine_labels or [MACHINE])))

    def check(self, found: set[str], column: str) -> None:
        """All values but the machine ones must be a single one, which is then the human label."""
        others = found - self.machine
        shown = ", ".join(sorted(found)[:8]) + ", ..." * (len(found) > 8)
        if self.machine == {MACHINE} and others - {HUMAN}:
            raise InputError(
                f"The column {column!r} holds {shown}. Say which of them mean machine with --machine-label, "
                "or pass --label-column none to scan without labels."
            )
        # With no machine value in sight, the other may well be the one that was meant.
        mistyped = not found & self.machine and others - {HUMAN, "0", "1"}
        if len(others) > 1 or MACHINE in others or mistyped:
            raise InputError(
                f"The column {column!r} holds {shown}, and --machine-label {','.join(sorted(self.machine))} leaves "
                f"{', '.join(sorted(others)[:8])} to mean human. List every machine value."
            )

    def apply(self, column: pa.ChunkedArray) -> pa.Array:
        values = (_canonical(value or "") for value in column.cast(pa.string()).to_pylist())
        labels = [None if value in _MISSING else MACHINE if value in self.machine else HUMAN for value in values]
        return pa.array(labels, pa.string())


def _canonical(value: str) -> str:
    value = value.strip().lower()
    return _SAME.get(value, value)
