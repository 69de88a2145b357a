"""Takes what an instrument measures on windows, and appends it to the table as a column for each need."""

import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from detectors.needs import COUNTS, OF_SPANS, VECTORS, Floats, Need, Statistic
from detectors.spans import span_effects
from detectors.stages.base import CUTS, REWRITES, WINDOWS, with_column, with_reasons


class Instrument(Protocol):
    def measure(self, texts: Sequence[str], needs: Sequence[Need]) -> dict[Need, Any]:
        """For each need an array with a value a text, or a list if values differ in length."""


def measure_originals(instrument: Instrument, table: pa.Table, needs: list[Need]) -> pa.Table:
    documents = table[WINDOWS].to_pylist()
    values, predicted = _pooled(instrument, documents, needs)
    for need in needs:
        table = table.append_column(need.column, _as_column(need, values[need]))
    reasons = [
        "endpoint_rejected" if np.isnan(count) else "too_short" if windows and not count else None
        for windows, count in zip(documents, predicted, strict=True)
    ]
    return with_reasons(table, reasons, overrule=True)  # these cost a row all its scores, not just some


def measure_rewrites(instrument: Instrument, table: pa.Table, needs: list[Need]) -> pa.Table:
    """Measures only the rewrites that an earlier round has not."""
    earlier: dict[Need, list[list[float]]] = {
        need: table[need.column].to_pylist() if need.column in table.column_names else [[]] * len(table)
        for need in needs
    }

    def fresh(column: str) -> list[list[Any]]:
        return [every[len(done) :] for every, done in zip(table[column].to_pylist(), earlier[needs[0]], strict=True)]

    rewrites = fresh(REWRITES)
    asked = [Need(Statistic.TRACE, need.model) if need.statistic in OF_SPANS else need for need in needs]
    values, predicted = _pooled(instrument, list(itertools.chain(*rewrites)), asked)
    for trace in {need for need in asked if need.statistic == Statistic.TRACE}:
        originals = [[np.reshape(each, (2, -1)) for each in windows] for windows in table[trace.column].to_pylist()]
        pairs = ((original, cuts) for original, own in zip(originals, fresh(CUTS), strict=True) for cuts in own)
        effects = [span_effects(old, new, cuts) for (old, cuts), new in zip(pairs, values[trace], strict=True)]
        spans, squares = (Need(statistic, trace.model, of_rewrites=True) for statistic in OF_SPANS)
        values |= {
            spans: np.array([len(each) for each in effects]),
            squares: np.array([each @ each for each in effects]),
        }

    rows = [slice(start, stop) for start, stop in itertools.pairwise(np.cumsum([0, *map(len, rewrites)]))]
    rejected = [np.isnan(predicted[row]).any() for row in rows]
    for need in needs:
        column: list[list[float]] = [
            [] if failed else done + values[need][row].tolist()
            for done, row, failed in zip(earlier[need], rows, rejected, strict=True)
        ]
        table = with_column(table, need.column, pa.array(column, pa.list_(pa.float64())))
    return with_reasons(table, ["endpoint_rejected" if failed else None for failed in rejected])


def _as_column(need: Need, values: Any) -> pa.Array:
    if need.statistic == Statistic.TRACE:
        return pa.array([[trace.ravel() for trace in windows] for windows in values], pa.list_(pa.list_(pa.float64())))
    if need.by_token:
        return pa.array([np.concatenate([[], *windows]) for windows in values], pa.list_(pa.float64()))
    if need.statistic in VECTORS:
        rows = values.astype(np.float32)
        return pa.array([row if np.isfinite(row).all() else None for row in rows], pa.list_(pa.float32()))
    return pa.array(values)


def _pooled(instrument: Instrument, documents: list[list[str]], needs: list[Need]) -> tuple[dict[Need, Any], Floats]:
    """Each need over all the windows of each document, and its count of predicted tokens. Equal windows run once."""
    unique: dict[str, int] = {}
    windows = np.array([unique.setdefault(window, len(unique)) for document in documents for window in document], int)
    owners = np.repeat(np.arange(len(documents)), [len(document) for document in documents])
    weight = Need(Statistic.PREDICTED, needs[0].model)
    measured = instrument.measure(list(unique), list(dict.fromkeys([weight, *needs])))
    weights = measured[weight]

    def total(values: Floats) -> Floats:
        totals = np.zeros((len(documents), *values.shape[1:]))
        np.add.at(totals, owners, values[windows])
        return totals

    def pool(need: Need) -> Any:
        if need.statistic == Statistic.TRACE or need.by_token:
            return [[measured[need][unique[window]] for window in document] for document in documents]
        if need.statistic in COUNTS:
            return total(measured[need])
        weighted = np.where(weights == 0, 0, measured[need].T * weights).T  # transposed, for the sake of vectors
        return (total(weighted).T / np.where(predicted > 0, predicted, np.nan)).T

    predicted = total(weights)
    return {need: pool(need) for need in needs}, predicted
