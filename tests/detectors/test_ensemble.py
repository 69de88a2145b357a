"""The members' features, the trainers and the stack."""

import numpy as np
import pytest
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from tokenizers import processors

from detectors import InputError, Scanner
from detectors.ensemble.fitted import WEIGHTS, FittedEnsemble, Stack
from detectors.ensemble.heads import Head, train_by_adamw, train_by_lbfgs
from detectors.ensemble.training import RECIPES, deal, fit_stack
from tests.support import models
from tests.support.models import TEXTS

RANDOM = np.random.default_rng(0)
IS_MACHINE = RANDOM.random(600) < 0.6
SIGNAL = RANDOM.normal(size=(600, 3)) + IS_MACHINE[:, None] * [1.5, 0.5, 0]


def features(texts, member, **options):
    table = Scanner(features=member, precision="float32", **options).score(texts)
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


def test_token_features_start_with_the_baselines(scorer):
    expected = models.plain_scores(scorer, TEXTS[0])
    got = features(TEXTS[0], "tokens", scorer=scorer)[0]
    assert got[:3] == pytest.approx([expected["log_prob"], -expected["log_rank"], expected["entropy"]], rel=1e-3)


def test_ngrams_are_words_and_pairs_and_formatting_can_be_normalised_away():
    plain, formatted = 'He said "no" twice', "He\n\nsa\u200bid\u00a0\u201cno\u201d  twice "
    assert features(["to be or to be", None], "ngrams")[1] is None
    assert len(features("to be or to be", "ngrams")[0]) == 6
    assert features(formatted, "ngrams", normalise=True) == features(plain, "ngrams") != features(formatted, "ngrams")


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
    head, curve = train_by_adamw((inputs, labels), [(inputs, labels)], seed=0)
    np.testing.assert_allclose(head.weights, (layer.weight[1] - layer.weight[0]).detach(), atol=1e-3)
    assert len(curve) == 300
    assert curve[-1] < curve[0]


def test_lbfgs_is_scikit_learns_balanced_logistic_regression():
    standardised = (SIGNAL - SIGNAL.mean(0)) / SIGNAL.std(0)
    expected = LogisticRegression(C=10 / 3, class_weight="balanced").fit(standardised, IS_MACHINE)
    head, _ = train_by_lbfgs((SIGNAL * 50 + 7, IS_MACHINE), [], seed=0)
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
        fit_stack(matrices, IS_MACHINE[twins], each, RECIPES["stack"], 0) for each in (twins, np.arange(600))
    )
    assert fitted.curves["noise"][-1][0] < fitted.curves["signal"][-1][0]  # on its training rows it looks the better
    assert fitted.stack.top.weights[1] < 0.2 * fitted.stack.top.weights[0]
    assert leaky.stack.top.weights[1] > 0.2 * leaky.stack.top.weights[0]
    assert fitted.rows == {"training": 480, "validation": 60, "test": 60}


def test_a_saved_ensemble_scores_refuses_other_settings_and_notices_damage(tmp_path, scorer, other_scorer, filler):
    stack = Stack(
        {"log_prob": Head(np.array([2.0]), 1.0), "discrepancy": Head(np.array([3.0]), 0.0)},
        Head(np.array([0.1, 1.0]), 0.5),
        False,
    )
    settings = {"scorer": [scorer], "filler": filler, "perturbations": 2}
    for name, content in FittedEnsemble(stack, settings, {}).files().items():
        (tmp_path / name).write_bytes(content)

    scanner = Scanner(ensemble=tmp_path, detectors="ensemble,log_prob,detectgpt", features="all")
    good, short, null = scanner.score([TEXTS[0], "Too short", None]).to_pylist()
    logit = 0.1 * (2 * good["score_log_prob"] + 1) + 3 * good["discrepancy"] + 0.5
    assert good["score_ensemble"] == pytest.approx(1 / (1 + np.exp(-logit)), rel=1e-4)
    assert good["feature_discrepancy"] == pytest.approx([good["discrepancy"]], rel=1e-4)
    assert [(row["status"], row["score_ensemble"]) for row in (short, null)] == [
        ("too_short_to_mask", None),
        ("null_text", None),
    ]
    assert scanner.score([None])["status"].to_pylist() == ["null_text"]

    with pytest.raises(InputError, match="was fitted with --scorer"):
        Scanner(ensemble=tmp_path, scorer=other_scorer)
    with pytest.raises(InputError, match="go together"):
        Scanner(detectors="ensemble")
    (tmp_path / WEIGHTS).write_bytes(b"other")
    with pytest.raises(InputError, match="damaged"):
        Scanner(ensemble=tmp_path)
