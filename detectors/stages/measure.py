"""The scoring stages: append a column for each need of one model, or of models tied by a cross statistic."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import pyarrow as pa

from detectors.hub import Model
from detectors.needs import Need
from detectors.ngrams import NgramHasher
from detectors.settings import EngineSettings
from detectors.stages.base import Stage, Transform
from detectors.stages.features import Instrument, measure_originals, measure_rewrites


@dataclass(frozen=True)
class Measure(Stage):
    pool: ClassVar[str | None] = "scorer"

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
            table = measure_originals(instrument, table, needs)
        if needs := [need for need in self.needs if need.of_rewrites]:
            table = measure_rewrites(instrument, table, needs)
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
    pool, auto_means = "classifier", "float32"

    model: Model
    label: str | None
    engine: EngineSettings

    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    def instrument(self) -> Instrument:
        from detectors.engine.encoders import LocalClassifier

        return LocalClassifier(self.model, self.label, self.engine)


@dataclass(frozen=True)
class Encode(Measure):
    pool, auto_means = "encoder", "float32"

    model: Model
    engine: EngineSettings

    def models(self) -> tuple[Model, ...]:
        return (self.model,)

    def instrument(self) -> Instrument:
        from detectors.engine.encoders import LocalEncoder

        return LocalEncoder(self.model, self.engine)


@dataclass(frozen=True)
class HashNgrams(Measure):
    pool = None

    def instrument(self) -> Instrument:
        return NgramHasher()
