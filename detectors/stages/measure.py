"""The scoring stages: append a column for each need of one model, or of models tied by a cross statistic."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import pyarrow as pa
import pyarrow.compute as pc

from detectors.hub import Model
from detectors.needs import COUNTS, Need, Statistic
from detectors.ngrams import hash_ngrams
from detectors.settings import EngineSettings
from detectors.stages.base import WINDOWS, Stage, Transform
from detectors.stages.features import Instrument, measure_originals, measure_rewrites


@dataclass(frozen=True)
class Measure(Stage):
    pool: ClassVar[str | None] = "scorer"

    needs: tuple[Need, ...]
    rewrites: float  # expected for the average document

    @abstractmethod
    def instrument(self) -> Instrument: ...

    def flops_per_token(self) -> float:
        def passes(model: Model, of_rewrites: bool) -> float:
            """A probe alone stops at its layer."""
            asked = (need for need in self.needs if need.of_rewrites == of_rewrites and need.statistic not in COUNTS)
            own = (need for need in asked if model.checkpoint.name in (need.model, need.reference))
            return max((need.layer / model.layers or 1 for need in own), default=0)

        return sum(
            model.flops_per_token * (passes(model, False) + passes(model, True) * self.rewrites)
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
    pool = "endpoint"  # apart from local models, whose many actors would all call the server

    url: str
    key_variable: str  # the key itself is read where the stage runs

    def instrument(self) -> Instrument:
        from detectors.endpoint import Endpoint

        return Endpoint(self.url, self.needs[0].model, self.key_variable)


@dataclass(frozen=True)
class Classify(Measure):
    auto_means = "float32"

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
class HashNgrams(Stage):
    needs: tuple[Need, ...]

    def load(self) -> Transform:
        return self._hash

    def _hash(self, table: pa.Table) -> pa.Table:
        buckets, tokens = hash_ngrams(pc.binary_join(table[WINDOWS], pa.scalar(" ", pa.large_string())))
        buckets = pa.ListArray.from_arrays(buckets.offsets, buckets.values, mask=pa.array(tokens == 0))
        for need in self.needs:
            table = table.append_column(
                need.column, buckets if need.statistic == Statistic.NGRAMS else pa.array(tokens)
            )
        return table
