"""DetectGPT's perturbation: mask random spans of words, and let a filler write them anew."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from detectors.sampling import randomness

# In scripts written without spaces, a word is taken to be two Chinese or Japanese characters, or four of the others.
_IDEOGRAPHIC = r"\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese, Khmer
WORD = re.compile(rf"[{_IDEOGRAPHIC}]{{1,2}}|[{_UNSPACED}]{{1,4}}|[^\s{_IDEOGRAPHIC}{_UNSPACED}]+")


# Where each span starts in the original, and where its fill starts in the rewrite; both before any leading space.
Cuts = tuple[list[int], list[int]]


class Rewritten(NamedTuple):
    text: str
    cuts: Cuts


@dataclass(frozen=True)
class Cloze:
    """A text with a gap between each two pieces."""

    pieces: list[str]
    random: np.random.Generator


class Filler(Protocol):
    def can_read(self, text: str) -> bool: ...

    def fill(self, clozes: Sequence[Cloze]) -> list[list[str]]: ...


@dataclass(frozen=True)
class RandomFiller:
    """The paper's weak control: words drawn evenly from a vocabulary."""

    words: list[str]
    span_length: int

    def can_read(self, text: str) -> bool:
        return True

    def fill(self, clozes: Sequence[Cloze]) -> list[list[str]]:
        draws = (
            cloze.random.integers(len(self.words), size=(len(cloze.pieces) - 1, self.span_length)) for cloze in clozes
        )
        return [[" ".join(self.words[word] for word in gap) for gap in gaps] for gaps in draws]


@dataclass(frozen=True)
class Masking:
    rate: float
    span_length: int
    rounds: int = 1
    seed: int = 0

    def span_count(self, words: int) -> int:
        return min(round(self.rate * words / self.span_length), (words + 1) // (self.span_length + 1))

    def can_mask(self, text: str) -> bool:
        return self.span_count(len(WORD.findall(text))) > 0

    def draw_spans(self, words: int, random: np.random.Generator) -> list[int]:
        """The first word of each span, uniformly over all layouts that leave a word between spans."""
        count = self.span_count(words)
        slots = np.sort(random.choice(words - count * self.span_length + 1, count, replace=False))
        return (slots + np.arange(count) * self.span_length).tolist()

    def rewrite(self, texts: Sequence[str], indices: range, filler: Filler) -> list[list[Rewritten]]:
        """The rewrites with these indices, for each text. Outside the spans, every character is kept."""
        drafts = []
        for text in texts:
            words = [match.span() for match in WORD.finditer(text)]
            for index in indices:
                random = randomness(self.seed, text, index)
                cuts = [0]
                for first in self.draw_spans(len(words), random):
                    cuts += [words[first][0], words[first + self.span_length - 1][1]]
                # Kept text and spans alternate: the spans have the odd indices.
                drafts.append(([text[a:b] for a, b in zip(cuts, [*cuts[1:], len(text)], strict=True)], random))

        old_starts = [_span_starts(parts) for parts, _ in drafts]
        for turn in range(self.rounds):
            masked = slice(1 + 2 * turn, None, 2 * self.rounds)
            waiting = [(parts, random) for parts, random in drafts if parts[masked]]
            clozes = [Cloze(_around(parts, masked), random) for parts, random in waiting]
            for (parts, _), fills in zip(waiting, filler.fill(clozes), strict=True):
                parts[masked] = fills

        rewrites = (
            Rewritten("".join(parts), (old, _span_starts(parts)))
            for (parts, _), old in zip(drafts, old_starts, strict=True)
        )
        return [[next(rewrites) for _ in indices] for _ in texts]


def _span_starts(parts: list[str]) -> list[int]:
    offsets = list(itertools.accumulate(map(len, parts), initial=0))
    return [offsets[kept] + len(parts[kept].rstrip()) for kept in range(0, len(parts) - 1, 2)]


def _around(parts: list[str], masked: slice) -> list[str]:
    gaps = list(range(len(parts))[masked])
    return ["".join(parts[a + 1 : b]) for a, b in zip([-1, *gaps], [*gaps, len(parts)], strict=True)]
