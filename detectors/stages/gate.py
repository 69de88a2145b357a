"""Adaptive K: after a first round of rewrites, only documents whose score is still uncertain get the second."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from detectors.methods.base import evaluate
from detectors.methods.detectgpt import DetectGPT
from detectors.needs import Floats
from detectors.stages.base import UNCERTAIN, Stage, Transform, feature

FIRST_ROUND = 10
BOTH_ROUNDS = 50
EXPECTED_SHARE = 0.3  # of the documents in the second round; used for planning only
BAND = (0.8, 0.8)
STANDARD_ERRORS = 0.5


def is_uncertain(score: Floats, rewrites: int) -> np.ndarray:
    """Whether the score, give or take its sampling error, reaches the band where human and machine text overlap."""
    margin = STANDARD_ERRORS * np.sqrt(1 / rewrites + score**2 / (2 * (rewrites - 1)))
    return (score + margin >= BAND[0]) & (score - margin <= BAND[1])


@dataclass(frozen=True)
class Gate(Stage):
    detectors: tuple[DetectGPT, ...]  # one for each scorer

    def load(self) -> Transform:
        return self._gate

    def _gate(self, table: pa.Table) -> pa.Table:
        scores = [evaluate(each, [feature(table, need) for need in each.needs()]) for each in self.detectors]
        return table.append_column(UNCERTAIN, pa.array(is_uncertain(np.mean(scores, axis=0), FIRST_ROUND)))
