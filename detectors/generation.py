"""The DetectGPT paper's way to make machine text: continue the opening of a human text, and trim both alike."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from detectors.endpoint import Endpoint
from detectors.hub import Model
from detectors.rewriting import WORD, Filler, Masking
from detectors.sampling import Sampling, randomness
from detectors.settings import EngineSettings
from detectors.stages.base import Stage, Transform, with_column
from detectors.stages.rewrite import load_t5

if TYPE_CHECKING:
    from detectors.engine.continuation import Continuer

HUMAN, PROMPT, MACHINE = ".human", ".prompt", ".machine"
REVISION_SPAN = 5  # words
_CHARACTERS_A_TOKEN = 64  # more than enough of a text to take its opening tokens from


@dataclass(frozen=True)
class Continue(Stage):
    """Appends `MACHINE`. The prompt is the row's `PROMPT` if there is such a column, or else the text's opening."""

    pool = "source"

    source: Model
    sampling: Sampling
    prompt_tokens: int
    tokens: int  # of prompt and continuation together
    engine: EngineSettings
    chat_frame: tuple[list[int], list[int]] | None = None  # the ids around a prompt that is a message in a chat

    def models(self) -> tuple[Model, ...]:
        return (self.source,)

    def flops_per_token(self) -> float:
        return self.source.flops_per_token

    def load(self) -> Transform:
        from detectors.engine.continuation import Continuer

        return partial(self._continue, Continuer(self.source, self.sampling, self.engine, bool(self.chat_frame)))

    def _continue(self, continuer: "Continuer", table: pa.Table) -> pa.Table:
        from detectors.engine.continuation import Prompt

        tokenizer, humans = continuer.tokenizer, table[HUMAN].to_pylist()
        before, after = self.chat_frame or (tokenizer.prefix, [])
        if given := PROMPT in table.column_names:
            # The answer gets the whole allowance, and a long question keeps its end.
            room = max(self.source.context - self.tokens - len(before + after), 1)
            openings = [ids[-room:] for ids in tokenizer.encode(table[PROMPT].to_pylist())]
        else:
            heads = [text[: self.prompt_tokens * _CHARACTERS_A_TOKEN] for text in humans]
            openings = [ids[: self.prompt_tokens] for ids in tokenizer.encode(heads)]
        prompts = []
        for text, opening in zip(humans, openings, strict=True):
            ids = before + opening + after
            steps = min(self.tokens - (0 if given else len(opening)), self.source.context - len(ids))
            prompts.append(Prompt(ids, randomness(self.engine.seed, text, 0).random(steps, dtype=np.float32)))
        continuations = continuer.continue_all(prompts)
        rows = continuations if given else [a + b for a, b in zip(openings, continuations, strict=True)]
        machines = [text.strip() for text in tokenizer.decode(rows)]
        return table.append_column(MACHINE, pa.array(machines, pa.large_string()))


@dataclass(frozen=True)
class ContinueRemotely(Stage):
    """`Continue` through an endpoint. Without its tokenizer, a prompt is counted as three words for four tokens."""

    pool = "source"

    url: str
    model: str
    key_variable: str
    sampling: Sampling
    prompt_tokens: int
    tokens: int
    seed: int

    def load(self) -> Transform:
        return partial(self._continue, Endpoint(self.url, self.model, self.key_variable))

    def _continue(self, endpoint: Endpoint, table: pa.Table) -> pa.Table:
        if PROMPT in table.column_names:
            machines = endpoint.complete(table[PROMPT].to_pylist(), self.tokens, self.sampling, self.seed)
        else:
            words = max(self.prompt_tokens * 3 // 4, 1)
            openings = [" ".join(text.split()[:words]) for text in table[HUMAN].to_pylist()]
            rests = endpoint.complete(openings, self.tokens - self.prompt_tokens, self.sampling, self.seed)
            machines = [opening + rest for opening, rest in zip(openings, rests, strict=True)]
        return table.append_column(MACHINE, pa.array([text.strip() for text in machines], pa.large_string()))


@dataclass(frozen=True)
class Revise(Stage):
    """Stands in for a person's edits: T5 rewrites a share of each machine text."""

    pool, auto_means = "filler", "bfloat16"

    filler: Model
    share: float
    engine: EngineSettings

    def models(self) -> tuple[Model, ...]:
        return (self.filler,)

    def flops_per_token(self) -> float:
        return self.filler.flops_per_token

    def load(self) -> Transform:
        return partial(self._revise, load_t5(self.filler, Sampling(top_k=50), REVISION_SPAN, self.engine))

    def _revise(self, filler: Filler, table: pa.Table) -> pa.Table:
        masking = Masking(self.share, REVISION_SPAN, seed=self.engine.seed)
        revised = [only.text for (only,) in masking.rewrite(table[MACHINE].to_pylist(), range(1), filler)]
        return with_column(table, MACHINE, pa.array(revised, pa.large_string()))


def trim_alike(first: str, second: str) -> tuple[str, str]:
    """Both texts cut to the words of the shorter, so that length does not give the label away."""
    ends = [(a.end(), b.end()) for a, b in zip(WORD.finditer(first), WORD.finditer(second), strict=False)]
    return (first[: ends[-1][0]], second[: ends[-1][1]]) if ends else ("", "")
