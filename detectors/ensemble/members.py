"""What an ensemble can be built from. A member turns measured needs into one column of features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array
from scipy.special import logit

from detectors.ensemble import token_features
from detectors.ensemble.sequences import Sequences, token_rows
from detectors.errors import InputError
from detectors.methods import DETECTORS
from detectors.methods.base import Detector, evaluate
from detectors.methods.classifier import Classifier
from detectors.methods.detectgpt import Discrepancy
from detectors.needs import OF_THE_VOCABULARY, Floats, Need, Statistic
from detectors.ngrams import BUCKETS, NGRAM_MODEL
from detectors.score_columns import score_columns, slug_of
from detectors.settings import Settings
from detectors.stages.base import feature

Matrix: TypeAlias = np.ndarray | csr_array | Sequences
_SUREST = 1e-6
_TEXTS_AT_ONCE = 32  # whose token rows then stay in the cache


@dataclass(frozen=True)
class Member(ABC):
    name: str  # as typed in --members

    type: ClassVar[pa.DataType] = pa.list_(pa.float32())
    takes_a_linear_head: ClassVar[bool] = True
    is_context: ClassVar[bool] = False  # whether machine text lies on both sides of human text

    @property
    def measured_as(self) -> str:
        return self.name.partition("@")[0]

    @property
    def style(self) -> str:
        """If not empty, its head is fitted on the machine texts of this style only."""
        return self.name.partition("@")[2].lower()

    @property
    def slug(self) -> str:
        return slug_of(self.name)

    @property
    def column(self) -> str:
        return f"vector_{slug_of(self.measured_as)}"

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
class ClassifierMember(ScoreMember):
    """As log-odds, since most of a classifier's probabilities are all but 0 or 1."""

    def features(self, table: pa.Table) -> pa.Array:
        return _rows(logit(feature(table, self.needs()[0]).clip(_SUREST, 1 - _SUREST))[:, None])


@dataclass(frozen=True)
class _OfTokens(Member):
    model: str
    reference: str | None

    def needs(self) -> tuple[Need, ...]:
        return token_features.needs(self.model, self.reference)

    def by_document(self, table: pa.Table) -> Iterator[tuple[Floats, ...]]:
        return zip(*(table[need.column].to_numpy(zero_copy_only=False) for need in self.needs()), strict=True)

    def summaries(self, table: pa.Table, summarise: Callable[..., np.ndarray]) -> pa.Array:
        """Null for a text that is too short. The first token is left out: it is the noisiest, in rounding too."""
        rows = (
            summarise(*(values[1:] for values in each)) if len(each[0]) >= token_features.LEAST_TOKENS else np.nan
            for each in self.by_document(table)
        )
        return _rows(rows)


@dataclass(frozen=True)
class TokenStatistics(_OfTokens):
    """How the tokens' log-probs, ranks and entropies are spread, under one model or a pair. Not the length."""

    def features(self, table: pa.Table) -> pa.Array:
        return self.summaries(table, token_features.summarise)


@dataclass(frozen=True)
class TokenMean(_OfTokens):
    """Weak evidence alone, but it tells a top whom to believe: a classifier errs mostly on plain, likely text."""

    of_tokens: Callable[..., Floats]

    is_context = True

    def features(self, table: pa.Table) -> pa.Array:
        return self.summaries(table, lambda *by_token: self.of_tokens(*by_token).mean(keepdims=True))


@dataclass(frozen=True)
class TokenSequence(_OfTokens):
    """The same statistics token by token, beside each token's id and kind. The column holds them one after another."""

    takes_a_linear_head = False

    def needs(self) -> tuple[Need, ...]:
        return (*(Need(statistic, self.model, by_token=True) for statistic in OF_THE_VOCABULARY), *super().needs())

    def features(self, table: pa.Table) -> pa.Array:
        rows = (np.concatenate(each, dtype=np.float32) for each in self.by_document(table))
        least = token_features.LEAST_TOKENS * len(self.needs())
        return pa.array([row if len(row) >= least and np.isfinite(row).all() else None for row in rows], self.type)

    def matrix(self, features: pa.Array) -> Matrix:
        texts = [row.reshape(len(self.needs()), -1) for row in features.to_numpy(zero_copy_only=False)]
        lengths = np.array([text.shape[1] for text in texts])
        lots = (slice(start, start + _TEXTS_AT_ONCE) for start in range(0, len(texts), _TEXTS_AT_ONCE))
        rows = [token_rows(lengths[lot], *np.hstack(texts[lot])) for lot in lots]
        return Sequences(np.concatenate(rows), lengths - 1)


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


def one_a_column(members: Iterable[Member]) -> dict[str, Member]:
    """By `measured_as`. Members that differ only in style share their features."""
    return {member.measured_as: member for member in members}


def member_named(name: str, settings: Settings) -> Member:
    measured_as, _, style = name.partition("@")
    if style:
        return replace(member_named(measured_as, settings), name=name)
    kind, _, detail = name.partition(":")
    scorer = settings.scorer[0]
    if kind == "encoder" and detail:
        return Probe(name, Need(Statistic.SUMMARY, detail))
    if kind == "hidden" and detail.isdecimal() and int(detail):
        return Probe(name, Need(Statistic.HIDDEN, scorer, layer=int(detail)))
    if name == "tokens":
        return TokenStatistics(name, scorer, settings.reference)
    if name == "coldness":
        return TokenMean(name, scorer, settings.reference, token_features.coldness)
    if name == "preference":
        if not settings.reference:
            raise InputError("The member preference compares two models: name the second with --reference.")
        return TokenMean(name, scorer, settings.reference, token_features.preference)
    if name == "sequence":
        return TokenSequence(name, scorer, settings.reference)
    if name == "ngrams":
        return Ngrams(name)
    if name == Discrepancy.name:
        return ScoreMember(name, Discrepancy(scorer))
    if name in DETECTORS:
        detector = score_columns(name, settings, {})[0].detectors[0]
        return (ClassifierMember if isinstance(detector, Classifier) else ScoreMember)(name, detector)
    raise InputError(
        f"Unknown ensemble member {name!r}. A member is a detector, discrepancy, tokens, sequence, coldness, "
        "preference, ngrams, hidden:LAYER or encoder:MODEL, each with @STYLE or without."
    )


def _rows(rows: Iterable[np.ndarray | float]) -> pa.Array:
    narrow = (np.asarray(row, np.float32) for row in rows)
    return pa.array([row if np.isfinite(row).all() else None for row in narrow], Member.type)
