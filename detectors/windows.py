"""Cuts a text into windows that fit a model's context."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

T = TypeVar("T")

FILL = 0.9  # of the limit, in a text that must be cut: a rewrite may be a little longer than its window
SLAB_WINDOWS = 32  # characters tokenised at once, for each token of a window; no vocabulary averages longer tokens
_WORD_END = re.compile(r"\S\s")
_WORD_SEARCH = 24  # characters that a cut may move to reach the end of a word


@dataclass(frozen=True)
class Windowing:
    token_starts: Callable[[str], list[int]]
    tokens: int
    most: int  # windows; 0 for no limit

    def split(self, text: str) -> list[str]:
        """The windows to score, in order. Together they are the whole text, unless there would be more than `most`."""
        if len(text.encode()) < self.tokens:  # no token is shorter than a byte
            return [text]
        slabs = math.ceil(len(text) / (self.tokens * SLAB_WINDOWS))
        cuts = [len(text) * slab // slabs for slab in range(slabs + 1)]
        chosen = spread(list(itertools.pairwise(_at_words(text, cuts))), self.most)
        return spread([window for start, stop in chosen for window in self._cut(text[start:stop])], self.most)

    def _cut(self, text: str) -> list[str]:
        starts = self.token_starts(text)
        if len(starts) <= self.tokens:
            return [text]
        count = math.ceil(len(starts) / (self.tokens * FILL))
        cuts = [0, *(starts[len(starts) * window // count] for window in range(1, count)), len(text)]
        return [text[start:stop] for start, stop in itertools.pairwise(_at_words(text, cuts))]


def spread(items: Sequence[T], most: int) -> list[T]:
    """All the items, or of more than `most` (unless that is 0) an even choice from the first to the last."""
    if not most or len(items) <= most:
        return list(items)
    return [items[index] for index in np.linspace(0, len(items) - 1, most).round().astype(int)]


def _at_words(text: str, cuts: list[int]) -> list[int]:
    """Move the inner cuts forward to the end of a word, if one is near."""
    ends = (_WORD_END.search(text, max(cut - 1, 0), cut + _WORD_SEARCH) for cut in cuts[1:-1])
    moved = (end.start() + 1 if end else cut for end, cut in zip(ends, cuts[1:-1], strict=True))
    return sorted({cuts[0], *moved, cuts[-1]})


def estimated_token_starts(text: str) -> list[int]:
    """For a model whose tokenizer is out of reach. It errs towards too many tokens."""
    pieces = re.finditer(r" ?[A-Za-z]{1,5}|.", text, re.DOTALL)
    return [piece.start() for piece in pieces for _ in range(len(piece.group()[-1].encode()))]
