"""Ends a cascade: from each document's passages to its own columns."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.ensemble.members import Member
from detectors.runs import document_scores
from detectors.stages.base import Stage, Transform, with_column
from detectors.stages.tiers import member_column, passages_of

SCORE = "score_ensemble"
SPAN = pa.struct({"start": pa.int64(), "end": pa.int64(), "score": pa.float64()})


@dataclass(frozen=True)
class Gather(Stage):
    tier_names: tuple[str, ...]
    written: tuple[Member, ...]  # whose log-odds become columns

    @property
    def schema(self) -> pa.Schema:
        fields = {"status": pa.string(), "n_tokens": pa.int64(), "coverage": pa.float64(), SCORE: pa.float64()}
        fields |= {f"feature_{member.slug}": pa.float64() for member in self.written}
        return pa.schema(fields | {"decided_by": pa.string(), "passages": pa.list_(SPAN)})

    def load(self) -> Transform:
        return self._gather

    def _gather(self, table: pa.Table) -> pa.Table:
        passages, offsets = passages_of(table)
        counts = np.diff(offsets)
        owners = np.repeat(np.arange(len(table)), counts)

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(owners, values, len(table))

        def first_by(key: np.ndarray) -> np.ndarray:
            return np.lexsort((key, owners))[offsets[:-1]]

        # One failed passage costs the document its score: a failure must not pass for human text.
        fault = passages["fault"].take(first_by(np.array(passages["fault"].is_null(), bool)))
        failed = np.array(fault.is_valid(), bool)
        starts, ends, scores = (np.nan_to_num(passages[name].to_numpy()) for name in SPAN.names)
        spans = pa.StructArray.from_arrays([starts, ends, scores], fields=list(SPAN))
        columns = {
            "status": fault.fill_null("ok"),
            "n_tokens": pa.array(total(passages["tokens"].to_numpy()).astype(np.int64)),
            "coverage": pa.array(total(ends - starts) / np.maximum(table["n_chars"].to_numpy(), 1)),
            SCORE: pa.array(document_scores(scores, offsets), mask=failed),
            "decided_by": pa.array(
                np.take(self.tier_names, passages["tier"].to_numpy()[first_by(-scores)]), mask=failed
            ),
            "passages": pa.ListArray.from_arrays(offsets, spans, mask=pa.array(failed)),
        }
        for member in self.written:
            logits = passages[member_column(member.name)].to_numpy()
            seen = total(np.isfinite(logits))
            columns[f"feature_{member.slug}"] = pa.array(
                total(np.nan_to_num(logits)) / np.maximum(seen, 1), mask=seen == 0
            )
        if "status" in table.column_names:  # other detectors have read the whole text, and counted its tokens
            columns["status"] = pc.if_else(failed, columns["status"], table["status"])
            del columns["n_tokens"]
        for name, values in columns.items():
            table = with_column(table, name, values)
        return table
