"""The share of machine text in a corpus, from the share that is flagged: (flagged - FPR) / (TPR - FPR)."""

from typing import Any

import numpy as np

from detectors.stages.judge import Judge

DRAWS = 20_000
UNMEASURED_TPR = (0.3, 1.0)  # the range that it is taken to lie in, without machine texts to measure it on
OTHER_TPRS = (0.3, 0.5, 0.7, 0.9)
LEAST_GAP = 0.02  # between the two rates; below it, flags say nothing of the share


class ShareEstimator:
    """The interval draws all three rates from what their counts allow, so it holds the calibration's own error."""

    def __init__(self, judge: Judge, assumed_tpr: float | None = None) -> None:
        random, human, machine = np.random.default_rng(0), judge.calibration.human, judge.calibration.machine
        false, true = (int((each.scores > judge.thresholds.at(each.words)).sum()) for each in (human, machine))
        # Each bin's threshold is itself a human score, which counts as one more.
        false += len(judge.thresholds.values)
        self.fprs = random.beta(false, len(human) - false + 1, DRAWS)
        if assumed_tpr:
            self.tprs, self.basis = np.full(DRAWS, assumed_tpr), "given"
        elif len(machine):
            self.tprs, self.basis = random.beta(true + 0.5, len(machine) - true + 0.5, DRAWS), "calibration"
        else:
            self.tprs, self.basis = random.uniform(*UNMEASURED_TPR, DRAWS), "unmeasured"
        self.fpr, self.tpr = float(self.fprs.mean()), float(self.tprs.mean())

    def share(self, flagged: int, judged: int, rows: int) -> dict[str, Any]:
        counts = {"judged": judged, "flagged": flagged, "unknown": rows - judged}
        if not judged:
            return dict.fromkeys(("estimate", "low", "high")) | counts
        rates = np.random.default_rng(1).beta(flagged + 0.5, judged - flagged + 0.5, DRAWS)
        gaps = self.tprs - self.fprs
        shares = np.clip((rates - self.fprs) / np.maximum(gaps, LEAST_GAP), 0, 1)
        low = np.quantile(np.where(gaps < LEAST_GAP, 0, shares), 0.025)
        high = np.quantile(np.where(gaps < LEAST_GAP, 1, shares), 0.975)
        estimate = self._corrected(flagged / judged, self.tpr)
        return {
            "estimate": estimate,
            "low": min(float(low), estimate) * bool(flagged),
            "high": max(float(high), estimate),
        } | counts

    def assumptions(self, flagged: int, judged: int) -> dict[str, Any]:
        """The rates behind an estimate, and what it would be if the detector caught more or less here."""
        others = [{"tpr": tpr, "estimate": self._corrected(flagged / judged, tpr)} for tpr in OTHER_TPRS if judged]
        return {"assumed_fpr": self.fpr, "assumed_tpr": self.tpr, "tpr_basis": self.basis, "sensitivity": others}

    def _corrected(self, rate: float, tpr: float) -> float:
        return float(np.clip((rate - self.fpr) / max(tpr - self.fpr, LEAST_GAP), 0, 1))
