"""Masking, filling and windows."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detectors.engine.loading import inspect
from detectors.generation import trim_alike
from detectors.hub import Checkpoint
from detectors.rewriting import WORD, Cloze, Masking, RandomFiller
from detectors.sampling import Sampling
from detectors.settings import EngineSettings
from detectors.stages.rewrite import load_t5
from detectors.windows import Windowing, estimated_token_starts
from tests.support.models import TEXTS

MARKS = RandomFiller(["#"], 1)


@given(st.integers(0, 500), st.floats(0.01, 0.8), st.integers(1, 6), st.integers(0, 99))
def test_spans_fit_and_stay_a_word_apart(words, rate, length, seed):
    masking = Masking(rate, length)
    starts = masking.draw_spans(words, np.random.default_rng(seed))
    assert len(starts) == masking.span_count(words)
    assert all(later - earlier > length for earlier, later in itertools.pairwise(starts))
    assert all(0 <= start <= words - length for start in starts)


@pytest.mark.parametrize("rounds", [1, 3])
def test_only_the_spans_change(rounds):
    text = "\n " + " ".join(f"w{n}" + "\n" * (n % 7 == 0) for n in range(200)) + "  "
    for rewrite, (old, new) in Masking(0.15, 2, rounds).rewrite([text], range(5), MARKS)[0]:
        assert rewrite.count("#") == len(old) == 15
        assert all(rewrite[start:].lstrip().startswith("#") for start in new)
        assert [text[:start].split()[-1:] for start in old] == [rewrite[:start].split()[-1:] for start in new]
        assert re.fullmatch(r"\S+\s+\S+".join(map(re.escape, rewrite.split("#"))), text)


def test_later_rounds_see_earlier_fills():
    seen = []

    class Watching(RandomFiller):
        def fill(self, clozes):
            seen.extend((len(cloze.pieces) - 1, "".join(cloze.pieces).count("#")) for cloze in clozes)
            return super().fill(clozes)

    Masking(0.15, 2, rounds=3).rewrite(["word " * 200], range(1), Watching(["#"], 1))
    assert seen == [(5, 0), (5, 5), (5, 10)]


def test_text_without_spaces_can_be_masked():
    text = "今天的天气很好我们一起去公园散步然后在湖边吃午饭" * 4
    assert Masking(0.15, 2).rewrite([text], range(1), MARKS)[0][0].text.count("#") == 4


@pytest.mark.parametrize("sampling", [Sampling(top_k=50), Sampling(top_k=1), Sampling(2.0, 0, 0.9)])
def test_a_model_that_never_ends_a_gap_still_fills_hundreds(filler, sampling):
    t5 = load_t5(inspect(Checkpoint.find(filler), "filler"), sampling, 2, EngineSettings())
    sizes = [1, 20, 21, 250]
    fills = t5.fill([Cloze(["the town council voted"] * (gaps + 1), np.random.default_rng(gaps)) for gaps in sizes])
    assert [len(each) for each in fills] == sizes
    assert not any(re.search("<extra_id|</s>|<pad>|<unk>", fill) for each in fills for fill in each)


@given(st.text("ab \n字", min_size=1, max_size=3000), st.integers(16, 60), st.integers(0, 5))
def test_windows_are_the_whole_text_or_a_stated_number_of_its_parts(text, tokens, most):
    every = Windowing(estimated_token_starts, tokens, 0).split([text])[0]
    assert "".join(every) == text
    assert all(every)
    some = Windowing(estimated_token_starts, tokens, most).split([text * 2, "", text])[2]
    assert len(some) == (min(most, len(every)) if most else len(every))
    assert set(some) <= set(every)


def test_pairs_are_trimmed_to_equal_words():
    first, second = trim_alike(TEXTS[0], "One  two\nthree ")
    assert (len(WORD.findall(first)), second) == (3, "One  two\nthree")
