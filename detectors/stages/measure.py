"""The scoring stages: append a column for each need of one model, or of models tied by a cross statistic."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from detectors.hub import Model
from detectors.needs import Floats, Need, Statistic
from detectors.settings import EngineSettings
from detectors.stages.base import REWRITES, WINDOWS, Stage, Transform, with_column, with_reasons


class Instrument(Protocol):
    def measure(self, texts: Sequence[str], needs: Sequence[Need]) -> dict[Need, Floats]: ...


@dataclass(frozen=True)
class Measure(Stage):
    pool = "scorer"

    needs: tuple[Need, ...]
    rewrites: float  # expected for the average document

    @abstractmethod
    def instrument(self) -> Instrument: ...

    def flops_per_token(self) -> float:
        def reads(model: Model, of_rewrites: bool) -> bool:
            asked = (need for need in self.needs if need.of_rewrites == of_rewrites)
            return any(model.checkpoint.name in (need.model, need.reference) for need in asked)

        return sum(
            model.flops_per_token * (reads(model, False) + reads(model, True) * self.rewrites)
            for model in self.models()
        )

    def load(self) -> Transform:
        return partial(self._measure, self.instrument())

    def _measure(self, instrument: Instrument, table: pa.Table) -> pa.Table:
        if needs := [need for need in self.needs if not need.of_rewrites]:
            table = _measure_originals(instrument, table, needs)
        if needs := [need for need in self.needs if need.of_rewrites]:
            table = _measure_rewrites(instrument, table, needs)
        return table


@dataclass(frozen=True)
class Score(Measure):
    tied: tuple[Model, ...]
    engine: EngineSettings

    def models(self) -> tuple[Model, ...]:
        return self.tied

    def instrument(self) -> Instrument:
        from detectors.engine.resident import resident
        from detectors.engine.scorer import LocalScorer

        return resident(LocalScorer, self.tied, self.engine)


@dataclass(frozen=True)
class ScoreRemotely(Measure):
    url: str
    key_variable: str  # the key itself is read where the stage runs

    def instrument(self) -> Instrument:
        from detectors.endpoint import Endpoint

        return Endpoint(self.url, self.needs[0].model, self.key_variable)


@dataclass(frozen=True)
class Classify(Measure):
    pool = "classifier"

    model: Model
    label: str | None
    engine: EngineSettings

    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    def instrument(self) -> Instrument:
        from detectors.engine.classifier import LocalClassifier

        return LocalClassifier(self.model, self.label, self.engine)


def _measure_originals(instrument: Instrument, table: pa.Table, needs: list[Need]) -> pa.Table:
    documents = table[WINDOWS].to_pylist()
    values, predicted = _pooled(instrument, documents, needs)
    for need in needs:
        table = table.append_column(need.column, pa.array(values[need]))
    reasons = [
        "endpoint_rejected" if np.isnan(count) else "too_short" if windows and not count else None
        for windows, count in zip(documents, predicted, strict=True)
    ]
    return with_reasons(table, reasons, overrule=True)  # these cost a row all its scores, not just some


def _measure_rewrites(instrument: Instrument, table: pa.Table, needs: list[Need]) -> pa.Table:
    """Measures only the rewrites that an earlier round has not."""
    second_round = needs[0].column in table.column_names
    known: dict[Need, list[list[float]]] = {
        need: table[need.column].to_pylist() if second_round else [[]] * len(table) for need in needs
    }
    fresh = [rewrites[len(done) :] for rewrites, done in zip(table[REWRITES].to_pylist(), known[needs[0]], strict=True)]
    values, predicted = _pooled(instrument, [rewrite for rewrites in fresh for rewrite in rewrites], needs)
    bounds = np.cumsum([0, *map(len, fresh)])
    spans = [slice(start, stop) for start, stop in itertools.pairwise(bounds)]
    for need in needs:
        rows = [done + values[need][span].tolist() for done, span in zip(known[need], spans, strict=True)]
        table = with_column(table, need.column, pa.array(rows, pa.list_(pa.float64())))
    return with_reasons(table, ["endpoint_rejected" if np.isnan(predicted[span]).any() else None for span in spans])


def _pooled(instrument: Instrument, documents: list[list[str]], needs: list[Need]) -> tuple[dict[Need, Floats], Floats]:
    """Each need over all the windows of each document, and its count of predicted tokens. Equal windows run once."""
    unique: dict[str, int] = {}
    windows = np.array([unique.setdefault(window, len(unique)) for document in documents for window in document], int)
    owners = np.repeat(np.arange(len(documents)), [len(document) for document in documents])
    weight = Need(Statistic.PREDICTED, needs[0].model)
    measured = instrument.measure(list(unique), list(dict.fromkeys([weight, *needs])))

    def total(values: Floats) -> Floats:
        return np.bincount(owners, values[windows], minlength=len(documents)).astype(np.float64)

    weights = measured[weight]
    predicted = total(weights)
    divisor = np.where(predicted > 0, predicted, np.nan)
    return {
        need: total(measured[need])
        if need.statistic in (Statistic.LENGTH, Statistic.PREDICTED)
        else total(np.where(weights == 0, 0, measured[need] * weights)) / divisor
        for need in needs
    }, predicted
