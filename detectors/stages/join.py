"""Ends a measurement: joins the features into scores, and drops the working columns."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.methods.base import Detector, evaluate
from detectors.needs import Need
from detectors.stages.base import COVERAGE, PASSAGES, REWRITES, STATUS, Stage, Transform, feature, with_reasons


@dataclass(frozen=True)
class ScoreColumn:
    """The mean of its detectors: one, or the same one under each of several scorers."""

    name: str
    detectors: tuple[Detector, ...]
    required: bool = True  # whether a null in it gives the row a status


@dataclass(frozen=True)
class Join(Stage):
    scores: tuple[ScoreColumn, ...]
    length: Need
    rewrites: bool
    kept: tuple[tuple[str, Need], ...]  # statistics of the rewrites to write out, with the rewrites themselves
    vectors: tuple[tuple[str, pa.DataType], ...]  # columns that wait under a working name

    @property
    def schema(self) -> pa.Schema:
        """The columns that the measurement adds."""
        fields = [("status", pa.string()), ("n_tokens", pa.int64()), ("coverage", pa.float64())]
        fields += [(column.name, pa.float64()) for column in self.scores]
        fields += [("perturbations", pa.int32())] * self.rewrites
        fields += [("rewrites", pa.list_(pa.large_string()))] * bool(self.kept)
        fields += self.vectors
        return pa.schema(fields + [(name, pa.list_(pa.float64())) for name, _ in self.kept])

    def load(self) -> Transform:
        return self._join

    def _join(self, table: pa.Table) -> pa.Table:
        needs = {need for column in self.scores for detector in column.detectors for need in detector.needs()}
        features = {need: feature(table, need) for need in needs}
        output = {name: table[need.column] for name, need in self.kept}
        for column in self.scores:
            each = [evaluate(detector, [features[need] for need in detector.needs()]) for detector in column.detectors]
            scores = np.mean(each, axis=0)
            output[column.name] = pa.array(scores, from_pandas=True)
            if column.required:
                reason = column.detectors[0].undefined
                table = with_reasons(table, [reason if missing else None for missing in np.isnan(scores)])
        for name, _ in self.vectors:
            output[name] = table[f".{name}"]
            table = with_reasons(
                table, [None if valid else Detector.undefined for valid in output[name].is_valid().to_pylist()]
            )
        output["status"] = table[STATUS].fill_null("ok")
        output["n_tokens"] = pa.array(np.nan_to_num(feature(table, self.length)))
        output["coverage"] = table[COVERAGE]
        if self.rewrites:
            output["perturbations"] = pc.list_value_length(table[REWRITES])
        if self.kept:
            texts = [["".join(windows) for windows in rewrites] for rewrites in table[REWRITES].to_pylist()]
            output["rewrites"] = pa.array(texts, pa.list_(pa.large_string()))

        result = table.select([name for name in table.column_names if not name.startswith(".") or name == PASSAGES])
        for field in self.schema:
            result = result.append_column(field, output[field.name].cast(field.type))
        return result
