"""Verdicts, from stored columns alone. Judging again under another calibration or rate therefore needs no model."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from detectors.calibration import LEAST_WORDS, Calibration, Thresholds
from detectors.runs import passages_to_show
from detectors.stages.base import Stage, Transform, with_column
from detectors.stages.gather import SPAN
from detectors.stages.survey import is_foreign
from detectors.stages.tiers import passages_of

HUMAN, MACHINE, UNKNOWN = "human", "machine", "unknown"
TOO_SHORT, OTHER_LANGUAGE = "too_short_to_judge", "language_not_calibrated"
VERDICT = pa.schema(
    {"probability": pa.float64(), "verdict": pa.string(), "machine_fraction": pa.float64(), "spans": pa.list_(SPAN)}
)


def without_verdicts(table: pa.Table) -> pa.Table:
    withheld = pc.is_in(table["status"], pa.array([TOO_SHORT, OTHER_LANGUAGE]))
    table = with_column(table, "status", pc.if_else(withheld, "ok", table["status"]))
    return table.drop_columns([name for name in VERDICT.names if name in table.column_names])


@dataclass(frozen=True)
class Judge(Stage):
    calibration: Calibration
    fpr: float
    thresholds: Thresholds

    @classmethod
    def of(cls, calibration: Calibration, fpr: float) -> "Judge":
        return cls(calibration, fpr, calibration.thresholds(fpr))

    @property
    def identity(self) -> str:
        return f"{self.calibration.digest}@{self.fpr!r}"

    def load(self) -> Transform:
        return self.judge

    def judge(self, table: pa.Table) -> pa.Table:
        table = without_verdicts(table)
        scores, words = table[self.calibration.column].to_numpy(), table["n_words"].fill_null(0).to_numpy()
        foreign = is_foreign(table, self.calibration.languages)
        reason = pc.if_else(foreign, OTHER_LANGUAGE, pc.if_else(words < LEAST_WORDS, TOO_SHORT, "ok"))
        status = pc.if_else(pc.equal(table["status"], "ok"), reason, table["status"])
        known = np.array(pc.equal(status, "ok"), bool) & np.isfinite(scores)
        thresholds = self.thresholds.at(words)
        flagged = known & (scores > thresholds)

        spans, fraction = self._spans(table.filter(flagged), thresholds[flagged])
        counts, fractions = np.zeros(len(table), np.int32), np.zeros(len(table))
        counts[flagged], fractions[flagged] = pc.list_value_length(spans), fraction
        slope, intercept = self.calibration.probability
        columns = (
            pa.array(expit(slope * scores + intercept), mask=~known),
            pa.array([UNKNOWN, HUMAN, MACHINE]).take(known.astype(int) + flagged),
            pa.array(fractions, mask=~known),
            pa.ListArray.from_arrays(np.append(0, counts.cumsum()).astype(np.int32), spans.flatten()),
        )
        for field, values in zip(VERDICT, columns, strict=True):
            table = table.append_column(field, values)
        return with_column(table, "status", status)

    def _spans(self, flagged: pa.Table, thresholds: np.ndarray) -> tuple[pa.Array, np.ndarray]:
        """The flagged passages, with neighbours joined, and their share of the characters that were read."""
        if "passages" in flagged.column_names:
            passages, offsets = passages_of(flagged, "passages")
            starts, ends, scores = (passages[name].to_numpy() for name in SPAN.names)
        else:  # a detector of whole texts
            ends, scores = (flagged[name].to_numpy() for name in ("n_chars", self.calibration.column))
            starts, offsets = np.zeros_like(ends), np.arange(len(flagged) + 1)
        owners, sizes = np.repeat(np.arange(len(flagged)), np.diff(offsets)), ends - starts
        chosen = passages_to_show(scores, offsets, thresholds) | np.repeat(np.diff(offsets) == 1, np.diff(offsets))
        fraction = np.bincount(owners, sizes * chosen, len(flagged)) / np.bincount(owners, sizes, len(flagged))

        starts, ends, scores, owners = (values[chosen] for values in (starts, ends, scores, owners))
        begins = np.ones(len(starts), bool)
        begins[1:] = (owners[1:] != owners[:-1]) | (starts[1:] != ends[:-1])
        span = begins.cumsum() - 1
        joined = [starts[begins], ends[np.roll(begins, -1)], np.bincount(span, scores) / np.bincount(span)]
        firsts = np.searchsorted(owners[begins], np.arange(len(flagged) + 1)).astype(np.int32)
        return pa.ListArray.from_arrays(firsts, pa.StructArray.from_arrays(joined, fields=list(SPAN))), fraction
