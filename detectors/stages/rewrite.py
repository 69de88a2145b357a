"""The perturbation stage: rewrites every window of every document."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from detectors.hub import Checkpoint, Model
from detectors.rewriting import Filler, Masking, RandomFiller, Rewritten
from detectors.sampling import Sampling
from detectors.settings import EngineSettings
from detectors.stages.base import CUTS, REWRITES, UNCERTAIN, WINDOWS, Stage, Transform, with_column, with_reasons


def load_t5(model: Model, sampling: Sampling, span_length: int, engine: EngineSettings) -> Filler:
    from detectors.engine.filler import T5Filler
    from detectors.engine.resident import resident

    return resident(T5Filler, model, sampling, span_length, engine)


@dataclass(frozen=True)
class Rewrite(Stage):
    pool, auto_means = "filler", "bfloat16"

    filler: Model | Checkpoint  # a bare checkpoint lends its vocabulary to random fills
    masking: Masking
    sampling: Sampling
    indices: range  # a later round appends to the rewrites of the first
    engine: EngineSettings
    share: float = 1.0  # of the documents, expected to pass the gate
    record_cuts: bool = False

    def models(self) -> tuple[Model, ...]:
        return (self.filler,) if isinstance(self.filler, Model) else ()

    def flops_per_token(self) -> float:
        passes = len(self.indices) * self.masking.rounds * self.share
        return passes * sum(model.flops_per_token for model in self.models())

    def load_filler(self) -> Filler:
        from detectors.engine.tokens import Tokenizer

        if isinstance(self.filler, Model):
            return load_t5(self.filler, self.sampling, self.masking.span_length, self.engine)
        return RandomFiller(Tokenizer.of(self.filler).whole_words(), self.masking.span_length)

    def load(self) -> Transform:
        return partial(self._rewrite, self.load_filler())

    def _rewrite(self, filler: Filler, table: pa.Table) -> pa.Table:
        documents = table[WINDOWS].to_pylist()
        if UNCERTAIN in table.column_names:
            documents = [
                windows * passed for windows, passed in zip(documents, table[UNCERTAIN].to_pylist(), strict=True)
            ]
        obstacles = {window: self._obstacle(window, filler) for windows in documents for window in windows}
        usable = [window for window, obstacle in obstacles.items() if not obstacle]
        rewritten = dict(zip(usable, self.masking.rewrite(usable, self.indices, filler), strict=True))

        fresh: list[list[tuple[Rewritten, ...]]] = [[] for _ in documents]
        reasons: list[str | None] = [None] * len(documents)
        for row, windows in enumerate(documents):
            if any(window in rewritten for window in windows):
                # A window that cannot be rewritten stays as it is, and so adds nothing to the discrepancy.
                versions = (
                    rewritten.get(window, [Rewritten(window, ([], []))] * len(self.indices)) for window in windows
                )
                fresh[row] = list(zip(*versions, strict=True))
            elif windows:
                reasons[row] = obstacles[windows[0]]

        columns = [(REWRITES, "text", pa.large_string()), (CUTS, "cuts", pa.list_(pa.list_(pa.int32())))]
        for name, field, kind in columns[: 1 + self.record_cuts]:
            earlier = table[name].to_pylist() if self.indices.start else [[]] * len(table)
            added = ([[getattr(window, field) for window in rewrite] for rewrite in rewrites] for rewrites in fresh)
            rows = [old + new for old, new in zip(earlier, added, strict=True)]
            table = with_column(table, name, pa.array(rows, pa.list_(pa.list_(kind))))
        return with_reasons(table, reasons)

    def _obstacle(self, window: str, filler: Filler) -> str | None:
        if not self.masking.can_mask(window):
            return "too_short_to_mask"
        return None if filler.can_read(window) else "filler_cannot_encode"
