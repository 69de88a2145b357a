"""Mends typos in English before a language model reads it. Each would otherwise count as a very human surprise."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from detectors.engine.resident import resident
from detectors.hub import Checkpoint
from detectors.stages.base import TEXT, Stage, Transform, with_column

_LOWER_CASE_WORD = re.compile(r"(?<![^ (\"-])[a-z]{4,20}(?![^ ,.;:!?)\"-])")  # names and code are left alone
LEAST_COUNT = 200  # in the dictionary, of a word that may be put in


def is_mended(passage_words: int, languages: Sequence[str]) -> bool:
    """Whether such an ensemble's models read mended text, in its fit and in its use alike."""
    return bool(passage_words) and list(languages) == ["en"]


@dataclass(frozen=True)
class Mend(Stage):
    """An unknown word that occurs once becomes the commonest word that is a single slip away, if there is one."""

    reader: Checkpoint  # whose vocabulary knows the newer words that a dictionary lacks

    def load(self) -> Transform:
        return resident(_mender, self.reader)


@functools.cache
def _english() -> Any:
    from spellchecker import SpellChecker

    return SpellChecker(distance=1)


def _mender(reader: Checkpoint) -> Transform:
    from detectors.engine.tokens import Tokenizer

    checker = _english()
    counts = checker.word_frequency.dictionary
    known = {*counts, *Tokenizer.of(reader).whole_words()}

    @functools.lru_cache(maxsize=100_000)
    def nearest(word: str) -> str:
        count, best = max((counts.get(each, 0), each) for each in checker.edit_distance_1(word))
        return best if count >= LEAST_COUNT else word

    def mended(text: str) -> str:
        unknown = (word for word in set(_LOWER_CASE_WORD.findall(text)) - known if word.removesuffix("s") not in known)
        slips = {word: nearest(word) for word in unknown if text.count(word) == 1 and nearest(word) != word}
        return _LOWER_CASE_WORD.sub(lambda found: slips.get(found[0], found[0]), text) if slips else text

    def mend(table: pa.Table) -> pa.Table:
        texts = [text and mended(text) for text in table[TEXT].to_pylist()]
        return with_column(table, TEXT, pa.array(texts, pa.large_string()))

    return mend
