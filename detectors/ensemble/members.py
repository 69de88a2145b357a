"""What an ensemble can be built from. A member turns measured needs into one column of features."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from detectors.ensemble import token_features
from detectors.ensemble.sequences import Sequences, token_rows
from detectors.errors import InputError
from detectors.methods import DETECTORS
from detectors.methods.base import Detector, evaluate
from detectors.methods.detectgpt import Discrepancy
from detectors.needs import OF_THE_VOCABULARY, Floats, Need, Statistic
from detectors.ngrams import BUCKETS, NGRAM_MODEL
from detectors.score_columns import score_columns
from detectors.settings import Settings
from detectors.stages.base import feature

Matrix: TypeAlias = np.ndarray | csr_array | Sequences


@dataclass(frozen=True)
class Member(ABC):
    name: str  # as typed in --members

    type: ClassVar[pa.DataType] = pa.list_(pa.float32())

    @property
    def slug(self) -> str:
        return re.sub(r"[^a-z0-9]+", "_", self.name.lower()).strip("_")

    @property
    def column(self) -> str:
        return f"vector_{self.slug}"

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
    """How the tokens' log-probs, ranks and entropies are spread, under one model or a pair. Not the length."""

    model: str
    reference: str | None

    def needs(self) -> tuple[Need, ...]:
        return token_features.needs(self.model, self.reference)

    def features(self, table: pa.Table) -> pa.Array:
        columns = [table[need.column].to_numpy(zero_copy_only=False) for need in self.needs()]
        rows = (token_features.summarise(*tokens) for tokens in zip(*columns, strict=True))
        return pa.array(rows, self.type, size=len(table))


@dataclass(frozen=True)
class TokenSequence(Member):
    """The same statistics token by token, beside each token's id and kind. The column holds them one after another."""

    model: str
    reference: str | None

    def needs(self) -> tuple[Need, ...]:
        own = (Need(statistic, self.model, by_token=True) for statistic in OF_THE_VOCABULARY)
        return (*own, *token_features.needs(self.model, self.reference))

    def features(self, table: pa.Table) -> pa.Array:
        columns = [table[need.column].to_numpy(zero_copy_only=False) for need in self.needs()]
        rows = (np.concatenate(each, dtype=np.float32) for each in zip(*columns, strict=True))
        least = token_features.LEAST_TOKENS * len(columns)
        return pa.array([row if len(row) >= least and np.isfinite(row).all() else None for row in rows], self.type)

    def matrix(self, features: pa.Array) -> Matrix:
        texts = [token_rows(*row.reshape(len(self.needs()), -1)) for row in features.to_numpy(zero_copy_only=False)]
        return Sequences(np.ascontiguousarray(np.concatenate(texts)), np.array(list(map(len, texts))))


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
        values = np.repeat(np.maximum(counts, 1) ** -0.5, counts)  # rows of unit length
        return csr_array(
            (values, features.flatten().to_numpy(), np.append(0, counts.cumsum())), shape=(len(features), BUCKETS)
        )


def member_named(name: str, settings: Settings) -> Member:
    kind, _, detail = name.partition(":")
    scorer = settings.scorer[0]
    if kind == "encoder" and detail:
        return Probe(name, Need(Statistic.SUMMARY, detail))
    if kind == "hidden" and detail.isdecimal() and int(detail):
        return Probe(name, Need(Statistic.HIDDEN, scorer, layer=int(detail)))
    if name == "tokens":
        return TokenStatistics(name, scorer, settings.reference)
    if name == "sequence":
        return TokenSequence(name, scorer, settings.reference)
    if name == "ngrams":
        return Ngrams(name)
    if name == Discrepancy.name:
        return ScoreMember(name, Discrepancy(scorer))
    if name in DETECTORS:
        return ScoreMember(name, score_columns(name, settings, {})[0].detectors[0])
    raise InputError(
        f"Unknown ensemble member {name!r}. A member is a detector, discrepancy, tokens, sequence, ngrams, "
        "hidden:LAYER or encoder:MODEL."
    )


def _rows(matrix: Floats) -> pa.Array:
    return pa.array([row if np.isfinite(row).all() else None for row in matrix.astype(np.float32)], Member.type)
