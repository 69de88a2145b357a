"""What users see of `Scanner`: scores, statuses, windows and refusals."""

import math
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import transformers

from detectors import InputError, Scanner, Settings
from detectors.engine.causal import CausalLM
from detectors.methods import DETECTORS
from detectors.methods.base import evaluate
from tests.support import models
from tests.support.models import CONTEXT, TEXTS

SINGLE = "log_prob,rank,log_rank,entropy,lrr,fast_detectgpt"


@pytest.fixture(scope="module")
def everything(scorer, other_scorer, filler, classifier):
    named = {"scorer": scorer, "reference": other_scorer, "filler": filler, "classifier": classifier}
    return Scanner(
        detectors=[name for name in DETECTORS if name != "ensemble"],
        perturbations=3,
        precision="float32",
        keep_rewrites=True,
        **named,
    )


@pytest.fixture
def rows_read(monkeypatch):
    """How many texts each model's trunk reads."""
    counts, states = Counter(), CausalLM.states

    def counting(self, ids, *options):
        counts[self.name] += len(ids)
        return states(self, ids, *options)

    monkeypatch.setattr(CausalLM, "states", counting)
    return counts


@pytest.mark.parametrize(
    "detectors, paired, passes",
    [
        (SINGLE, False, [1]),
        ("fast_detectgpt,binoculars", True, [1, 1]),
        ("detectgpt", False, [5]),
        ("detectgpt,npr," + SINGLE, False, [5]),
        ("detectgpt,binoculars", True, [5, 1]),
    ],
)
def test_detectors_share_forward_passes(scorer, other_scorer, filler, rows_read, detectors, paired, passes):
    reference = other_scorer if paired else None
    scanner = Scanner(detectors=detectors, scorer=scorer, reference=reference, filler=filler, perturbations=4)
    rows_read.clear()
    table = scanner.score(TEXTS[:3] * 2)  # identical texts are read once
    assert rows_read == {name: 3 * count for name, count in zip([scorer, other_scorer], passes, strict=False)}
    assert table[:3] == table[3:]


def test_pair_and_rewrite_scores_follow_their_definitions(everything, scorer, other_scorer):
    row = everything.score(TEXTS).to_pylist()[2]
    (log_p, ids), (log_q, _) = (models.plain_log_probs(folder, TEXTS[2]) for folder in (scorer, other_scorer))
    own, mean = log_p[:-1].gather(1, ids[1:, None]), (log_q.exp() * log_p).sum(1)
    variance = (log_q.exp() * log_p**2).sum(1) - mean**2
    original, rewrites = (
        models.plain_scores(scorer, TEXTS[2]),
        pd.DataFrame(models.plain_scores(scorer, text) for text in row["rewrites"]),
    )
    discrepancy = original["log_prob"] - rewrites.log_prob.mean()
    expected = {
        "score_binoculars": -(own.mean() / mean.mean()).item(),
        "score_fast_detectgpt": ((own.sum() - mean[:-1].sum()) / variance[:-1].sum().sqrt()).item(),
        "discrepancy": discrepancy,
        "score_detectgpt": discrepancy / rewrites.log_prob.std(ddof=1),
        "score_npr": rewrites.log_rank.mean() / original["log_rank"],
        "n_tokens": len(ids),
        "perturbations": 3,
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-3)


AWKWARD = [
    (None, "null_text"),
    (math.nan, "null_text"),
    ("", "empty_text"),
    (" \n\t\u00a0", "empty_text"),
    (b"caf\xe9 au lait", "invalid_utf8"),
    ("half a pair \ud83d", "invalid_utf8"),
    ("a", "too_short"),
    ("Four words, no more", "too_short_to_mask"),
    ("x" * 100_000, "too_short_to_mask"),
    ("今天的天气很好我们一起去公园散步然后在湖边吃午饭" * 3, "filler_cannot_encode"),
    ("วันนี้อากาศดีมากเราไปเดินเล่นที่สวนสาธารณะด้วยกัน" * 2, "filler_cannot_encode"),
    ("🙂 🎉 " * 20, "filler_cannot_encode"),
    (TEXTS[0].replace("a", "\u0430").replace(" the", " t\u200bhe"), "ok"),
    (TEXTS[0] + " <extra_id_0> and </s> or <|endoftext|> 🙂 the end", "ok"),
    (TEXTS[0] + " " + "x" * 100_000 + " " + TEXTS[2], "ok"),
    (TEXTS[0].encode(), "ok"),
]


def test_awkward_texts_get_a_score_or_a_reason(everything):
    table = everything.score(text for text, _ in AWKWARD)
    assert table["status"].to_pylist() == [status for _, status in AWKWARD]
    for row in table.to_pylist():
        values = [value for name, value in row.items() if name.startswith("score_")]
        assert all(value is None or math.isfinite(value) for value in values)
        assert (None in values) == (row["status"] != "ok")


@pytest.mark.parametrize("texts", [[], [None], ["", None], ["a"]])
def test_input_with_nothing_to_score(everything, texts):
    table = everything.score(texts)
    assert (len(table), table.schema) == (len(texts), everything.schema)


def test_any_container_of_texts(everything):
    texts = [TEXTS[0], None]
    expected = everything.score(texts)
    for container in (
        pd.Series(texts),
        pa.array(texts).dictionary_encode(),
        np.array(texts),
        pd.array(texts, "string"),
    ):
        assert everything.score(container) == expected
    with pytest.raises(InputError, match="got int"):
        everything.score([1])


def test_control_tokens_are_text(everything, scorer):
    text = "Before <|endoftext|> after </s> and <extra_id_0> too, as any page about models might say."
    assert everything.score(text)["score_log_prob"][0].as_py() == pytest.approx(
        models.plain_scores(scorer, text)["log_prob"], rel=1e-4
    )
    tokenizer = everything.stages[1].load_filler().tokenizer
    assert set(tokenizer.encode([text])[0]) & tokenizer.special <= {tokenizer.unknown}


def test_long_texts_are_scored_in_windows(scorer):
    long, huge = " ".join(TEXTS), " ".join(TEXTS) * 5500  # 10 MB
    whole, sampled = Scanner(detectors="log_prob", scorer=scorer).score([long, huge]).to_pylist()
    tokens = len(transformers.AutoTokenizer.from_pretrained(scorer)(long).input_ids)
    assert tokens > 2 * CONTEXT
    assert (whole["status"], whole["coverage"], whole["n_tokens"]) == ("ok", 1, tokens)
    assert sampled["status"] == "ok"
    assert 0 < sampled["coverage"] < 0.001
    assert 6 * CONTEXT < sampled["n_tokens"] <= 8 * CONTEXT
    assert Scanner(detectors="log_prob", scorer=scorer, max_windows=0).score(long * 9)["coverage"][0].as_py() == 1


def test_rewrites_depend_on_seed_text_and_index_alone(scorer, filler):
    def rewrites(texts, **options):
        settings = {"detectors": "detectgpt", "scorer": scorer, "filler": filler, "keep_rewrites": True}
        return Scanner(**settings, **options).score(texts)["rewrites"].to_pylist()

    among_others = rewrites(TEXTS, perturbations=5)[3]
    assert len(set(among_others)) == 5
    assert rewrites(TEXTS[3], perturbations=2, batch_tokens=1) == [among_others[:2]]
    assert rewrites(TEXTS[3], perturbations=2, seed=1) != [among_others[:2]]


def test_one_rewrite_gives_only_the_discrepancy(scorer, filler):
    row = Scanner(detectors="detectgpt", scorer=scorer, filler=filler, perturbations=1).score(TEXTS[0]).to_pylist()[0]
    assert (row["status"], row["score_detectgpt"]) == ("ok", None)
    assert math.isfinite(row["discrepancy"])


@pytest.mark.parametrize(
    "name, features",
    [
        ("detectgpt", ([-2.0], [[-3.0, -3.0, -3.0]])),
        ("lrr", ([-0.1], [0.0])),
        ("npr", ([0.0], [[1.0]])),
        ("fast_detectgpt", ([9.0], [-1.0], [-2.0], [0.0])),
    ],
)
def test_a_zero_denominator_gives_no_score(name, features):
    assert np.isnan(evaluate(DETECTORS[name]("model"), [np.array(each) for each in features])).all()


def test_several_scorers_share_rewrites_and_are_averaged(scorer, other_scorer, filler):
    options = {"detectors": "detectgpt,log_prob", "filler": filler, "perturbations": 3, "precision": "float32"}
    both = Scanner(scorer=[scorer, other_scorer], **options).score(TEXTS).to_pandas()
    first, second = (Scanner(scorer=each, **options).score(TEXTS).to_pandas() for each in (scorer, other_scorer))
    for column in ("score_detectgpt", "discrepancy", "score_log_prob"):
        np.testing.assert_allclose(
            both[[f"{column}__first", f"{column}__second"]].T, [first[column], second[column]], atol=1e-4
        )
        np.testing.assert_allclose(both[column], (first[column] + second[column]) / 2, atol=1e-4)


def test_the_machine_class_is_found_or_asked_for(tmp_path):
    def score(labels, **options):
        folder = models.classifier(tmp_path / "-".join(labels), labels)
        return (
            Scanner(detectors="classifier", classifier=folder, **options).score(TEXTS[0])["score_classifier"][0].as_py()
        )

    first = score(("Fake", "Real"))
    assert score(("human-generated", "AI-generated")) == pytest.approx(1 - first)
    assert score(("LABEL_0", "LABEL_1"), classifier_label="label_0") == pytest.approx(first)
    with pytest.raises(InputError, match="--classifier-label with one of: LABEL_0, LABEL_1"):
        score(("LABEL_0", "LABEL_1"))


def test_wrong_models_are_refused_by_name(tmp_path, scorer, filler, classifier):
    foreign = models.causal(tmp_path / "foreign", tokenizer=models.byte_tokenizer(size=400))
    for options, message in [
        ({"scorer": scorer, "reference": foreign}, "foreign and .*first cannot be a pair: their vocabularies differ"),
        ({"scorer": filler}, "filler is a T5ForConditionalGeneration, where a causal"),
        ({"scorer": classifier}, "where a causal"),
        ({"scorer": scorer, "detectors": "detectgpt", "filler": scorer}, "where a T5 model is needed"),
        ({"detectors": "classifier", "classifier": scorer}, "where a sequence classifier"),
        ({"scorer": str(tmp_path)}, "has no config.json"),
        ({"scorer": "./no/such/folder"}, "is not a folder"),
    ]:
        with pytest.raises(InputError, match=message):
            Scanner(**options)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"detectors": "detectgtp"}, "Unknown detector 'detectgtp'"),
        ({"detectors": "binoculars"}, "needs a pair"),
        ({"detectors": "classifier"}, "needs --classifier"),
        ({"detectors": "rank", "reference": "a/b"}, "--reference is given"),
        ({"perturbations": 0}, "--perturbations must be at least 1; got 0"),
        ({"precision": "half"}, "one of auto, float32, bfloat16"),
        ({"mask_rate": 15}, "at most 0.8"),
    ],
)
def test_wrong_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Scanner(**options)


def test_the_paper_preset_yields_to_other_options():
    settings = Settings(preset="paper", scorer="mine").resolved()
    assert (settings.filler, settings.perturbations, settings.scorer) == ("google-t5/t5-3b", 100, ("mine",))


def test_scanner_needs_neither_ray_nor_pydantic(scorer):
    program = (
        "import sys; sys.modules.update(ray=None, pydantic=None); from detectors import Scanner;"
        f"print(Scanner(scorer={scorer!r}).score('A short text.')['status'][0])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "ok\n"
