"""Turns measured needs into the features of ensemble members."""

from dataclasses import dataclass

import pyarrow as pa

from detectors.ensemble.members import Member, one_a_column
from detectors.stages.base import Stage, Transform


@dataclass(frozen=True)
class Assemble(Stage):
    members: tuple[Member, ...]

    def load(self) -> Transform:
        return self._assemble

    def _assemble(self, table: pa.Table) -> pa.Table:
        for member in one_a_column(self.members).values():
            table = table.append_column(f".{member.column}", member.features(table))
        return table
