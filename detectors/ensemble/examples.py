"""Turns a labelled text into passages to fit on, without the shortcuts that give labels away in collected data."""

import re

import numpy as np

from detectors.normalising import normalise
from detectors.passages import CHARACTERS_A_WORD, cut, word_starts
from detectors.sampling import randomness

PASSAGES_A_TEXT = 3  # more of one author would add little
MISSPELT_SHARE = 0.3  # of the passages, in both classes
MOST_MISSPELT = 0.05  # of their words

_CHAT_OPENER = re.compile(r"\s*(?:Sure|Certainly|Of course|Okay|Here(?: is|'s|\u2019s| are))\b[^\n]{0,200}:\s*\n")
_REFUSAL = re.compile(r"\s*(?:I(?:'m| am) (?:sorry|unable)|I (?:cannot|can't|apologize)|As an AI)\b")
_MOJIBAKE = re.compile("\u00e2\u20ac.?|[\u00c2\u00c3\u00e2][\u0080-\u00bf]+|\ufffd")


def examples_of(text: str, is_machine: bool, words: int, seed: int) -> list[str]:
    """Both classes are cropped and misspelt alike, so that neither a text's ends nor a typo says which it is."""
    random = randomness(seed, text, 0)
    if is_machine and len(text) < 500 and _REFUSAL.match(text):
        return []
    opener = _CHAT_OPENER.match(text)
    text = _MOJIBAKE.sub("'", text[opener.end() if opener else 0 :])
    starts = word_starts(text)
    if slack := min(len(starts) // 8, 15):
        first, last = random.integers(slack) * random.integers(2), random.integers(1, slack + 1)
        text = text[starts[first] : starts[-last]]
    passages = cut(text, word_starts(text), words)
    chosen = (passages[index] for index in random.permutation(len(passages))[:PASSAGES_A_TEXT])
    plain = (normalise(text[start:end][: words * CHARACTERS_A_WORD]) for start, end in chosen)
    return [
        misspell(each, random.uniform(0, MOST_MISSPELT), random) if random.random() < MISSPELT_SHARE else each
        for each in plain
        if each
    ]


def misspell(text: str, share: float, random: np.random.Generator) -> str:
    """Drops, doubles, swaps or replaces a letter in this share of the words."""
    words = text.split(" ")
    long = [index for index, word in enumerate(words) if len(word) > 3 and word.isalpha()]
    for index in random.permutation(long)[: round(share * len(words))]:
        word = words[index]
        at = random.integers(1, len(word) - 1)
        here, after = word[at], word[at + 1]
        slips = (after, here + here + after, after + here, chr(random.integers(ord("a"), ord("z") + 1)) + after)
        words[index] = word[:at] + slips[random.integers(len(slips))] + word[at + 2 :]
    return " ".join(words)
