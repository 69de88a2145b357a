"""Adaptive K: after a first round of rewrites, only documents whose score is still uncertain get the second."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from detectors.methods.base import evaluate
from detectors.methods.detectgpt import DetectGPTBySpans
from detectors.needs import Floats, Need, Statistic
from detectors.stages.base import UNCERTAIN, Stage, Transform, feature

FIRST_ROUND = 12
BOTH_ROUNDS = 30
EXPECTED_SHARE = 0.45  # of the documents in the second round; used for planning only


def standard_error(score: Floats, spans: Floats) -> Floats:
    """Of a first-round score: the error of the mean over rewrites, and that of the spread over all their spans."""
    return np.sqrt(1 / FIRST_ROUND + score**2 / (2 * (spans * FIRST_ROUND - 1)))


@dataclass(frozen=True)
class Gate(Stage):
    """Passes a document whose score is within one standard error of the band. It looks at no other document."""

    detectors: tuple[DetectGPTBySpans, ...]  # one for each scorer
    band: tuple[float, float]

    def load(self) -> Transform:
        return self._gate

    def _gate(self, table: pa.Table) -> pa.Table:
        score = np.mean([evaluate(one, [feature(table, need) for need in one.needs()]) for one in self.detectors], 0)
        spans = feature(table, Need(Statistic.SPANS, self.detectors[0].model, of_rewrites=True))[:, 0]
        margin, (low, high) = standard_error(score, spans), self.band
        return table.append_column(UNCERTAIN, pa.array((score + margin >= low) & (score - margin <= high)))
