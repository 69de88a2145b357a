"""An ensemble's cascade. Each tier measures the passages that are still open, as if they were documents.

A passage has `start`, `end`, `text` and `fault`; and once a tier has seen it, its `score`, that `tier`, its `tokens`,
and the log-odds of each member.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.ensemble.fitted import FittedEnsemble, Stack
from detectors.ensemble.members import Member, one_a_column
from detectors.errors import CurvescanError
from detectors.hub import Model
from detectors.settings import EngineSettings
from detectors.stages.base import PASSAGES, TEXT, Stage, Transform, with_column
from detectors.stages.survey import is_foreign

_OPEN = "open"


def member_column(name: str) -> str:
    return f"member:{name}"


def passages_of(table: pa.Table, column: str = PASSAGES) -> tuple[pa.Table, np.ndarray]:
    """All the passages as one table, and the row at which each document's begin, with one more for the end."""
    nested = _in_one_piece(table[column])
    offsets = nested.offsets.to_numpy()
    return pa.Table.from_struct_array(nested.flatten()), offsets - offsets[0]


def on_passages(transform: Callable[[pa.Table], pa.Table], table: pa.Table) -> pa.Table:
    passages, offsets = passages_of(table)
    changed = transform(passages)
    rows = pa.StructArray.from_arrays(list(map(_in_one_piece, changed.columns)), changed.column_names)
    return with_column(table, PASSAGES, pa.ListArray.from_arrays(offsets, rows))


def _in_one_piece(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which always copies


@dataclass(frozen=True)
class OnPassages(Stage):
    inner: Stage
    share: float  # of the passages, expected to be open

    @property
    def pool(self) -> str | None:  # type: ignore[override]
        return self.inner.pool

    def models(self) -> tuple[Model, ...]:
        return self.inner.models()

    def weight_bytes(self, precision: str, on_gpu: bool) -> float:
        return self.inner.weight_bytes(precision, on_gpu)

    def flops_per_token(self) -> float:
        return self.share * self.inner.flops_per_token()

    def load(self) -> Transform:
        return partial(on_passages, self.inner.load())


@dataclass(frozen=True)
class OpenTier(Stage):
    """The gate: hands the tier the passages that earlier tiers left uncertain. It never depends on a threshold."""

    ensemble: FittedEnsemble
    tier: int
    gated: bool

    def load(self) -> Transform:
        return self._open

    def _open(self, table: pa.Table) -> pa.Table:
        passages, offsets = passages_of(table)
        wanted = np.array(passages["fault"].is_null(), bool)
        if self.tier and self.gated:
            wanted &= np.array(passages[_OPEN], bool)
            wanted &= self.ensemble.stack.tiers[self.tier - 1].gate.is_uncertain(passages["score"].to_numpy(), offsets)
            # Dear models are wasted on a language that the fit never saw.
            wanted &= np.repeat(~is_foreign(table, self.ensemble.languages), np.diff(offsets))

        def hand_over(passages: pa.Table) -> pa.Table:
            texts = pc.if_else(wanted, passages["text"], None)
            return with_column(passages, _OPEN, pa.array(wanted)).append_column(TEXT, texts)

        return on_passages(hand_over, table)


@dataclass(frozen=True)
class CloseTier(Stage):
    """On a table of passages: from the members' vectors to their log-odds, and from those to the tier's score."""

    stack: Stack
    tier: int
    members: tuple[Member, ...]
    engine: EngineSettings

    def load(self) -> Transform:
        return self._close

    def _close(self, passages: pa.Table) -> pa.Table:
        opened, ok = np.array(passages[_OPEN], bool), np.array(pc.equal(passages["status"], "ok"), bool)
        result = passages.select(passages.column_names[: passages.column_names.index("status")])
        readers = one_a_column(self.members if ok.any() else ())
        matrices = {
            key: each.matrix(passages[each.column].filter(ok).combine_chunks()) for key, each in readers.items()
        }
        for member in self.members:
            logits, head = np.full(len(passages), np.nan), self.stack.heads[member.name]
            if ok.any():
                matrix = matrices[member.measured_as]
                if matrix.shape[1] != head.width:
                    raise CurvescanError(f"The model behind {member.name} is not the one that was fitted on.")
                logits[ok] = head.logits(matrix, self.engine)
            result = result.append_column(member_column(member.name), pa.array(logits))
        so_far = [result[member_column(name)].to_numpy() for name in self.stack.members_up_to(self.tier)]
        lengths = pc.utf8_length(passages["text"]).fill_null(0).to_numpy()
        decided = {
            "score": self.stack.tier_logits(self.tier, np.column_stack(so_far), lengths),
            "tier": np.full(len(passages), self.tier),
        }
        for name, values in decided.items():
            result = with_column(result, name, pa.array(np.where(ok, values, result[name]) if self.tier else values))
        if not self.tier:
            result = result.append_column("tokens", passages["n_tokens"])
        return with_column(result, "fault", pc.if_else(opened & ~ok, passages["status"], passages["fault"]))
