"""Turns measured needs into the members' features, and those into the ensemble's probability."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import expit

from detectors.ensemble.fitted import Stack
from detectors.ensemble.members import Member
from detectors.errors import CurvescanError
from detectors.methods.ensemble import PROBABILITY
from detectors.stages.base import Stage, Transform


@dataclass(frozen=True)
class Assemble(Stage):
    members: tuple[Member, ...]
    stack: Stack | None

    def load(self) -> Transform:
        return self._assemble

    def _assemble(self, table: pa.Table) -> pa.Table:
        features = {member.name: member.features(table) for member in self.members}
        for member in self.members:
            table = table.append_column(f".{member.column}", features[member.name])
        if self.stack is None:
            return table
        # A document that lacks one member's features gets no probability: a failure must not pass for human text.
        whole = np.all([np.array(features[name].is_valid(), bool) for name in self.stack.heads], axis=0)
        probability = np.full(len(table), np.nan)
        if whole.any():
            by_name = {member.name: member for member in self.members}
            matrices = [by_name[name].matrix(features[name].filter(whole)) for name in self.stack.heads]
            for (name, head), matrix in zip(self.stack.heads.items(), matrices, strict=True):
                if matrix.shape[1] != len(head.weights):
                    raise CurvescanError(f"The model behind {name} is not the one that the ensemble was fitted on.")
            probability[whole] = expit(self.stack.logits(matrices))
        return table.append_column(PROBABILITY.column, pa.array(probability))
