"""The members' features, the trainers and the stack."""

import itertools
import re

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from tokenizers import processors

from detectors import InputError, Scanner, Settings
from detectors.ensemble.examples import examples_of
from detectors.ensemble.heads import train_by_adamw, train_by_lbfgs
from detectors.ensemble.members import member_named
from detectors.ensemble.training import RECIPES, Examples, deal, fit_stack, tiers_of
from detectors.ngrams import hash_ngrams
from tests.support import models
from tests.support.models import TEXTS

RANDOM = np.random.default_rng(0)
IS_MACHINE = RANDOM.random(600) < 0.6
SIGNAL = RANDOM.normal(size=(600, 3)) + IS_MACHINE[:, None] * [1.5, 0.5, 0]


def features(texts, member, **options):
    table = Scanner(vectors=member, precision="float32", **options).score(texts)
    return table[table.column_names[-1]].to_pylist()


@pytest.mark.parametrize("architecture", ["albert", "electra", "roberta", "xlnet"])
@torch.no_grad()
def test_an_encoders_feature_is_its_summary_token(tmp_path, architecture):
    tokenizer, last = models.byte_tokenizer(start_token=True), architecture == "xlnet"
    if last:
        tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
            "$A <|endoftext|>", special_tokens=[("<|endoftext|>", 0)]
        )
    folder = models.encoder(tmp_path, architecture, tokenizer)
    texts = [TEXTS[0], TEXTS[0][:-3], TEXTS[2]]  # the first two share a padded batch
    stock = transformers.AutoModel.from_pretrained(folder)
    expected = [stock(torch.tensor([tokenizer(text).input_ids])).last_hidden_state[0, -last] for text in texts]
    np.testing.assert_allclose(features(texts, f"encoder:{folder}"), np.stack(expected), atol=1e-4)


@torch.no_grad()
def test_a_hidden_feature_is_the_mean_of_a_layer(scorer):
    ids = transformers.AutoTokenizer.from_pretrained(scorer)(TEXTS[1], return_tensors="pt").input_ids
    layer = transformers.AutoModel.from_pretrained(scorer)(ids, output_hidden_states=True).hidden_states[1]
    got = features([*TEXTS, " ".join(TEXTS), "a", None], "hidden:1", scorer=scorer)
    np.testing.assert_allclose(got[1], layer[0, 1:-1].mean(0), atol=1e-4)
    assert [row is None for row in got[-3:]] == [False, True, True]
    with pytest.raises(InputError, match=r"hidden:3 is beyond .* 2 layers"):
        features(TEXTS, "hidden:3", scorer=scorer)


def test_token_features_start_with_the_baselines(scorer, other_scorer):
    log_probs, ids = models.plain_log_probs(scorer, TEXTS[0])
    rows, own = log_probs[1:-1], log_probs[1:-1].gather(1, ids[2:, None])
    expected = [own.mean(), ((rows > own).sum(1) + 1).log().mean(), -(rows.exp() * rows).sum(1).mean()]
    alone, short = features([TEXTS[0], "So"], "tokens", scorer=scorer)
    assert (alone[:3], short) == (pytest.approx([value.item() for value in expected], rel=1e-3), None)
    paired = features(TEXTS[0], "tokens", scorer=other_scorer, reference=scorer)[0]
    assert paired[: len(alone)] == pytest.approx(alone, abs=1e-3)
    assert len(paired) > len(alone)


@given(st.lists(st.text("abcXY .,é", max_size=40), max_size=5))
def test_ngrams_are_the_words_and_pairs_of_each_text_alone(texts):
    buckets, counts = hash_ngrams(pa.array(texts, pa.string()))
    for text, own, count in zip(texts, buckets.to_pylist(), counts, strict=True):
        tokens = re.findall(r"\w+|[^\w\s]", text.lower())
        assert (count, len(own)) == (len(tokens), len({*tokens, *itertools.pairwise(tokens)}))
        assert own == hash_ngrams(pa.array([text.replace("X", "x")]))[0][0].as_py()


def test_examples_lose_the_shortcuts_of_collected_data():
    body = " ".join(TEXTS)
    examples = examples_of(f"Sure! Here is the rewritten text:\n\n**{body}**\n", True, 120, seed=0)
    assert len(examples) == min(round(len(body.split()) / 120), 3)
    assert not any(mark in example for example in examples for mark in ("Sure", "\n", "*"))
    assert not examples_of("I'm sorry, but I cannot help with that.", True, 120, seed=0)
    assert not examples_of(TEXTS[0], False, 120, seed=0)[0].endswith(TEXTS[0][-20:])


def test_members_fall_into_tiers_by_cost():
    names = ["detectgpt", "hidden:9", "hidden:2", "tokens", "ngrams", "encoder:any"]
    assert tiers_of([member_named(name, Settings(scorer="any")) for name in names]) == {
        "screen": ("ngrams",),
        "probe": ("hidden:2", "encoder:any"),
        "scorer": ("hidden:9", "tokens"),
        "rewrites": ("detectgpt",),
    }


def test_adamw_is_torchs_on_a_two_way_softmax():
    inputs, labels = SIGNAL[:100].astype(np.float32), IS_MACHINE[:100]  # one batch, so the order cannot differ
    layer = torch.nn.Linear(3, 2)
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimiser = torch.optim.AdamW(layer.parameters(), lr=0.001, weight_decay=0.01)
    for _ in range(300):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(layer(torch.tensor(inputs)), torch.tensor(labels).long()).backward()
        optimiser.step()
    head, curve = train_by_adamw((inputs, labels, None), [(inputs, labels, None)], seed=0)
    np.testing.assert_allclose(head.weights, (layer.weight[1] - layer.weight[0]).detach(), atol=1e-3)
    assert len(curve) == 300
    assert curve[-1] < curve[0]


def test_lbfgs_is_scikit_learns_balanced_logistic_regression():
    standardised = (SIGNAL - SIGNAL.mean(0)) / SIGNAL.std(0)
    expected = LogisticRegression(C=10 / 3, class_weight="balanced").fit(standardised, IS_MACHINE)
    head, _ = train_by_lbfgs((SIGNAL * 50 + 7, IS_MACHINE, None), [], seed=0)
    np.testing.assert_allclose(head.logits(SIGNAL * 50 + 7), expected.decision_function(standardised), atol=0.02)


def test_a_pair_is_never_split():
    groups = np.arange(600) // 3
    tenths = deal(IS_MACHINE, groups, seed=0).reshape(-1, 3)
    assert (tenths == tenths[:, :1]).all()
    assert set(tenths[:, 0]) == set(range(10))


def test_the_top_distrusts_a_member_that_only_memorises():
    twins = np.repeat(np.arange(300), 2)  # each row twice, as one pair: ungrouped folds would reward remembering
    noise = np.random.default_rng(1).normal(size=(300, 400))
    matrices = {"signal": SIGNAL[twins], "noise": noise[twins]}
    fitted, leaky = (
        fit_stack({"probe": list(matrices)}, matrices, Examples(IS_MACHINE[twins], each, each * 0), RECIPES["stack"], 0)
        for each in (twins, np.arange(600))
    )
    assert fitted.curves["noise"][-1][0] < fitted.curves["signal"][-1][0]  # on its training rows it looks the better
    assert fitted.stack.tops[0].weights[1] < 0.2 * fitted.stack.tops[0].weights[0]
    assert leaky.stack.tops[0].weights[1] > 0.2 * leaky.stack.tops[0].weights[0]
    assert fitted.rows == {"training": 480, "validation": 60, "test": 60}
