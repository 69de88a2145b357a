"""How the rebuild of the built-in ensemble deals out its texts."""

import pandas as pd

from detectors.calibration import LEAST_WORDS
from detectors.passages import PASSAGE_WORDS
from jobs.rebuild import COLUMNS, WEB, excerpts, read_corpus


def rows(source, label, paired=True, count=200):
    names = (f"{source} {label} {number}" for number in range(count))
    return [(name, name, label, source, label, f"p{number}" if paired else None) for number, name in enumerate(names)]


def test_pairs_stay_together_and_each_text_gets_a_source(tmp_path):
    news = rows("news", "human") + rows("news", "machine")
    others = rows("rewrites of news", "machine") + rows("crawl", "human", False) + rows("bots", "machine", False)
    pd.DataFrame(news + others + news[:5], columns=COLUMNS).to_parquet(tmp_path / "corpus.parquet")
    corpus = read_corpus([tmp_path / "corpus.parquet"])
    assert corpus.source.value_counts().to_dict() == {"news": 600, WEB: 200, "bots": 200}
    assert corpus.groupby("pair_id").held_out.nunique().max() == 1
    held_out = corpus.groupby("source").held_out.mean()
    assert 0.15 < held_out["news"] < 0.35 < held_out[WEB] < 0.65


def test_excerpts_are_short_openings_of_the_long_texts():
    texts = pd.DataFrame({"id": list("abc"), "text": [" ".join(map(str, range(words))) for words in (100, 300, 900)]})
    openings = excerpts(texts)
    assert openings.id.tolist() == ["b-opening", "c-opening"]
    for opening in openings.text:
        assert texts.text[1].startswith(opening)
        assert LEAST_WORDS <= len(opening.split()) < PASSAGE_WORDS
