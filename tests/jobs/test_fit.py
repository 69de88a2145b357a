"""`fit`, and `scan` with what it wrote."""

from dataclasses import replace

import numpy as np
import pytest

from jobs import InputError, fit, scan
from jobs.config import FitConfig
from jobs.fitting import TrainingData
from jobs.reporter import Reporter
from tests.support import models
from tests.support.corpora import scores, write
from tests.support.models import TEXTS

pytestmark = pytest.mark.usefixtures("shared_ray")


def corpus(pairs, seed):
    """The two classes draw their words from different texts."""
    random, sources = np.random.default_rng(seed), {"human": TEXTS[1].split(), "machine": TEXTS[2].split()}
    rows = [
        (" ".join(random.choice(words, 25)), label, f"p{pair}")
        for pair in range(pairs)
        for label, words in sources.items()
    ]
    return dict(zip(("text", "label", "pair_id"), map(list, zip(*rows, strict=True)), strict=True))


@pytest.mark.usefixtures("without_actors")
def test_a_stack_is_fitted_refitted_from_its_cache_and_applied(tmp_path, scorer):
    training = corpus(50, seed=0)
    training["text"][0], training["label"][1] = None, None
    write(tmp_path / "train.parquet", training | {"style": ["Chat"] * 70 + [None] * 30})
    write(tmp_path / "new.parquet", corpus(10, seed=1))
    model, options = tmp_path / "model", {"scorer": scorer}
    members = ["ngrams", "ngrams@chat", "hidden:1", "fast_detectgpt", "sequence", "tokens"]
    result = fit(tmp_path / "train.parquet", model, members=members, **options)
    assert list(result["test"]) == [*members, "ensemble"]
    assert result["test"]["ensemble"]["accuracy"] == 1
    assert list(result["rows"].values())[-1] == 2
    assert (model / "loss.png").read_bytes().startswith(b"\x89PNG")

    summary = scan(tmp_path / "new.parquet", tmp_path / "out", ensemble=model, features="all")
    assert summary["metrics"]["ensemble"]["auroc"] == 1
    table = scores(tmp_path / "out")
    assert ((table.score_ensemble > 0) == (table.label == "machine")).all()
    assert ((table.feature_ngrams_chat > 0) == (table.label == "machine")).all()

    cached = {path: path.stat().st_mtime_ns for path in (tmp_path / "model-features").rglob("*.parquet")}
    with pytest.raises(InputError, match="--overwrite"):
        fit(tmp_path / "train.parquet", model, members="tokens,ngrams", **options)
    config = FitConfig(inputs=tmp_path / "train.parquet", output=model, members=members, **options)
    data = TrainingData.of(replace(config, probe_passages=70, dear_passages=50), Reporter())
    assert [data.matrices[name].shape[0] for name in ("ngrams", "hidden:1", "tokens")] == [len(data.examples), 70, 50]
    fit(tmp_path / "train.parquet", model, members="tokens,ngrams", overwrite=True, **options)
    assert cached == {path: path.stat().st_mtime_ns for path in (tmp_path / "model-features").rglob("*.parquet")}
    with pytest.raises(InputError, match="has changed since"):
        scan(tmp_path / "new.parquet", tmp_path / "out", ensemble=model, features="all")


def test_the_alta_recipe_learns_from_encoders_where_1_means_human(tmp_path):
    training = corpus(150, seed=0)
    write(
        tmp_path / "train.parquet",
        {"text": training["text"], "label": [int(label == "human") for label in training["label"]]},
    )
    tokenizer = models.byte_tokenizer(start_token=True)
    members = [f"encoder:{models.encoder(tmp_path / name, name, tokenizer)}" for name in ("albert", "roberta")]
    result = fit(tmp_path / "train.parquet", tmp_path / "model", recipe="alta", members=members, machine_label=0)
    assert list(result["rows"].values()) == [240, 30, 30, 0]
    assert result["test"]["ensemble"]["auroc"] > 0.8


@pytest.mark.parametrize(
    "columns, options, message",
    [
        ({"text": TEXTS}, {}, "needs labels"),
        (corpus(5, 0), {}, "there are 5 human and 5 machine"),
        (corpus(30, 0) | {"pair_id": ["same"] * 60}, {}, "there are 1 human and 1 machine"),
        (corpus(30, 0), {"members": "bert"}, "Unknown ensemble member 'bert'"),
        (corpus(30, 0), {"members": "ngrams@chat"}, "ngrams@chat needs 20 machine texts.* there are 0"),
        (corpus(30, 0), {"members": "sequence", "recipe": "alta"}, "sequence needs a network"),
    ],
)
def test_an_unfit_corpus_is_refused_before_any_feature_is_made(tmp_path, columns, options, message):
    with pytest.raises(InputError, match=message):
        fit(write(tmp_path / "train.parquet", columns), tmp_path / "model", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["train.parquet"]
