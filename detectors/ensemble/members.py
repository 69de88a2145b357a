"""What an ensemble can be built from. A member turns measured needs into one column of features."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from detectors.methods.base import Detector, evaluate
from detectors.needs import Floats, Need, Statistic
from detectors.ngrams import BUCKETS, NGRAM_MODEL
from detectors.stages.base import feature

Matrix: TypeAlias = np.ndarray | csr_array
_QUANTILES = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9)


@dataclass(frozen=True)
class Member(ABC):
    name: str  # as typed in --members

    type: ClassVar[pa.DataType] = pa.list_(pa.float32())

    @property
    def column(self) -> str:
        return "feature_" + re.sub(r"[^a-z0-9]+", "_", self.name.lower()).strip("_")

    @abstractmethod
    def needs(self) -> tuple[Need, ...]: ...

    @abstractmethod
    def features(self, table: pa.Table) -> pa.Array:
        """From the working columns; null for a document where they are undefined."""

    def matrix(self, features: pa.Array) -> Matrix:
        """(documents, features) of a column without nulls."""
        return features.flatten().to_numpy().reshape(len(features), -1)


@dataclass(frozen=True)
class ScoreMember(Member):
    detector: Detector

    def needs(self) -> tuple[Need, ...]:
        return self.detector.needs()

    def features(self, table: pa.Table) -> pa.Array:
        return _rows(evaluate(self.detector, [feature(table, need) for need in self.needs()])[:, None])


@dataclass(frozen=True)
class TokenStatistics(Member):
    """The means that the zero-shot detectors use, and how the log-probs are spread and ordered. Not the length."""

    model: str

    def needs(self) -> tuple[Need, ...]:
        statistics = (Statistic.TRACE, Statistic.LOG_PROB, Statistic.LOG_RANK, Statistic.ENTROPY, Statistic.VARIANCE)
        return tuple(Need(statistic, self.model) for statistic in statistics)

    def features(self, table: pa.Table) -> pa.Array:
        trace, *means = self.needs()
        shapes = np.full((len(table), len(_QUANTILES) + 3), np.nan)
        for row, windows in enumerate(table[trace.column].to_pylist()):
            log_probs = np.array([value for flat in windows for value in flat[len(flat) // 2 :]])
            if len(log_probs) > 1:
                scatter = log_probs.std(), np.abs(np.diff(log_probs)).mean(), (log_probs > -0.1).mean()
                shapes[row] = *np.quantile(log_probs, _QUANTILES), *scatter
        return _rows(np.column_stack([*(feature(table, need) for need in means), shapes]))


@dataclass(frozen=True)
class Probe(Member):
    """A frozen model's vector: an encoder's summary token, or the mean of one of the scorer's layers."""

    need: Need

    def needs(self) -> tuple[Need, ...]:
        return (self.need,)

    def features(self, table: pa.Table) -> pa.Array:
        return table[self.need.column].combine_chunks()


@dataclass(frozen=True)
class Ngrams(Member):
    """The hash buckets of the words and word pairs that occur."""

    type = pa.list_(pa.int32())

    def needs(self) -> tuple[Need, ...]:
        return (Need(Statistic.NGRAMS, NGRAM_MODEL),)

    def features(self, table: pa.Table) -> pa.Array:
        return table[self.needs()[0].column].combine_chunks()

    def matrix(self, features: pa.Array) -> Matrix:
        counts = pc.list_value_length(features).to_numpy()
        values = np.repeat(counts**-0.5, counts)  # rows of unit length
        return csr_array((values, features.flatten().to_numpy(), [0, *counts.cumsum()]), shape=(len(features), BUCKETS))


def _rows(matrix: Floats) -> pa.Array:
    return pa.array([row if np.isfinite(row).all() else None for row in matrix.astype(np.float32)], Member.type)
