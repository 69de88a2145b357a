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
from detectors.engine import networks
from detectors.ensemble.examples import examples_of
from detectors.ensemble.experts import train_experts
from detectors.ensemble.fitted import FittedEnsemble, Stack, Tier
from detectors.ensemble.gates import MOST_PASSED, Gate
from detectors.ensemble.heads import Head, train_by_adamw, train_by_lbfgs, train_by_shape
from detectors.ensemble.members import member_named
from detectors.ensemble.sequences import STANDARD_LOG_PROB, Sequences
from detectors.ensemble.training import RECIPES, Examples, deal, fit_stack, source_folds, tiers_of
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


def test_coldness_and_preference_are_means_over_the_tokens(scorer, other_scorer):
    (base, ids), (tuned, _) = (models.plain_log_probs(each, TEXTS[0]) for each in (scorer, other_scorer))
    rows = base[1:-1]
    own, liked = (each[1:-1].gather(1, ids[2:, None])[:, 0] for each in (base, tuned))
    mean = (rows.exp() * rows).sum(1)
    deviations = (own - mean) / ((rows.exp() * rows**2).sum(1) - mean**2 + 0.1).sqrt()
    for member, by_token in {"coldness": deviations.clamp(-6, 2), "preference": (liked - own).clamp(-4, 4)}.items():
        got = features([TEXTS[0], "So"], member, scorer=other_scorer, reference=scorer)
        assert got == [pytest.approx([by_token.mean().item()], abs=1e-3), None]
    with pytest.raises(InputError, match="--reference"):
        features(TEXTS, "preference", scorer=scorer)


def test_a_sequence_has_a_row_for_each_token_whatever_texts_are_beside_it(scorer):
    text, member = "So, so, 42.", member_named("sequence", Settings(scorer=scorer))
    log_probs, ids = models.plain_log_probs(scorer, text)
    first, _, short = features([text, TEXTS[0], "So"], "sequence", scorer=scorer)
    tokens, kinds, own, *_ = np.reshape(first, (6, -1))
    assert (tokens.tolist(), short) == (ids[1:].tolist(), None)
    assert kinds.tolist() == [2, 7, 1, 2, 7, 0, 5, 5, 6]  # of o|,| s|o|,| |4|2|.
    np.testing.assert_allclose(own, log_probs[:-1].gather(1, ids[1:, None])[:, 0], atol=1e-3)

    both = member.matrix(pa.array(features([TEXTS[0], text], "sequence", scorer=scorer), member.type))
    alone = member.matrix(pa.array([first], member.type))
    np.testing.assert_allclose(both[[1]].tokens, alone.tokens, atol=1e-3)
    seen, pair_seen = alone.tokens[:, -2:].T
    assert (np.flatnonzero(seen).tolist(), np.flatnonzero(pair_seen).tolist()) == ([2, 3], [3])


@given(st.lists(st.lists(st.integers(0, 8), min_size=3, max_size=9), min_size=1, max_size=40))
def test_token_rows_of_many_texts_are_those_of_each_alone(texts):
    member = member_named("sequence", Settings(scorer="any"))
    features = [np.tile(np.float32(ids), len(member.needs())) for ids in texts]  # an id is its own kind
    alone = [member.matrix(pa.array([each], member.type)).tokens for each in features]
    np.testing.assert_allclose(member.matrix(pa.array(features, member.type)).tokens, np.vstack(alone), atol=1e-6)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=6), st.data())
def test_sequences_are_indexed_by_text(lengths, data):
    owners = np.repeat(np.arange(len(lengths)), lengths)
    chosen = data.draw(st.lists(st.integers(0, len(lengths) - 1), max_size=8))
    taken = Sequences(owners[:, None], np.array(lengths))[chosen]
    assert taken.tokens[:, 0].tolist() == [text for text in chosen for _ in range(lengths[text])]


def test_a_sequence_head_learns_what_no_mean_shows_and_survives_saving(tmp_path):
    """In machine text two columns agree token by token. Each column alone is the same in both classes."""
    random = np.random.default_rng(0)
    lengths = random.integers(20, 200, len(IS_MACHINE))
    first, second, *rest = random.normal(size=(STANDARD_LOG_PROB + 1, lengths.sum())).astype(np.float32)
    texts = Sequences(np.column_stack([first, np.where(IS_MACHINE.repeat(lengths), first, second), *rest]), lengths)
    training, test = ((texts[rows], IS_MACHINE[rows], None) for rows in (slice(400), slice(400, None)))
    head, curve = train_by_shape(training, [test], seed=0)
    assert ((head.logits(test[0]) > 0) == test[1]).mean() > 0.97
    assert curve[-1] < curve[0]
    np.testing.assert_array_equal(head.weights, train_by_shape(training, [], seed=0)[0].weights)

    stack = Stack((Tier("scorer", ("sequence",), Gate(0, 0), 1),), {"sequence": head}, (Head(np.ones(1), 0),), False)
    for name, content in FittedEnsemble(stack, {}, {}, 120, ["en"]).files().items():
        (tmp_path / name).write_bytes(content)
    loaded = FittedEnsemble.load(tmp_path).stack.heads["sequence"]
    np.testing.assert_allclose(loaded.logits(texts), head.logits(texts), atol=1e-4)


@pytest.mark.parametrize("on_sequences", [False, True])
@torch.no_grad()
def test_a_head_is_the_mean_of_the_networks_that_were_trained(on_sequences):
    random, count = torch.Generator().manual_seed(0), networks.TOKENS_A_TEXT  # so that a step sees every token
    values = (5 + 3 * RANDOM.normal(size=(20 * count, STANDARD_LOG_PROB + 1))).astype(np.float32)
    inputs = Sequences(values, np.full(20, count)) if on_sequences else values[:20]
    bag = networks.bag_for(inputs, IS_MACHINE[:20], random)
    for parameter in bag.parameters():
        parameter.normal_(std=0.3, generator=random)
    bag(torch.arange(20))  # moves the running means
    expected = bag.eval()(torch.arange(20)).mean(0)[:, 0]
    for device in ("cpu", "auto"):
        logits = Head(*bag.as_one()).logits(inputs, Settings(device=device))
        np.testing.assert_allclose(logits, expected, atol=1e-3)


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
    names = ["detectgpt", "hidden:9", "hidden:2", "hidden:2@chat", "tokens", "ngrams", "encoder:any", "classifier"]
    assert tiers_of([member_named(name, Settings(scorer="any", classifier="any")) for name in names]) == {
        "screen": ("ngrams",),
        "probe": ("hidden:2", "hidden:2@chat", "encoder:any"),
        "scorer": ("hidden:9", "tokens"),
        "classifier": ("classifier",),
        "rewrites": ("detectgpt",),
    }


def test_a_top_gives_even_odds_midway_however_it_weighs_the_classes():
    random = np.random.default_rng(0)
    is_machine = random.random(5000) < 0.3
    top, _ = train_experts((random.normal(size=(5000, 2)) + is_machine[:, None] - 0.5, is_machine, None), [], 0)
    assert top.logits(np.array([[0, 0], [0.5, 0.5]])) == pytest.approx([0, 1], abs=0.2)


def test_a_top_does_not_depend_on_how_bold_a_members_log_odds_are():
    bold, cautious = SIGNAL * [3, 3, 5], SIGNAL * [0.1, 3, 5]
    first, second = (train_experts((each, IS_MACHINE, None), [], 0)[0].logits(each) for each in (bold, cautious))
    np.testing.assert_allclose(first, second, atol=0.05)


def test_only_context_may_count_against_its_own_head():
    kinds = np.arange(len(IS_MACHINE)) % 3 - 0.5  # a third of the machine texts lie below the human ones
    matrices = {"sides": SIGNAL[:, 2:] + 8 * (IS_MACHINE * kinds)[:, None], "weak": SIGNAL[:, 1:2]}
    examples = Examples(IS_MACHINE, np.arange(600), np.zeros(600, int))
    free, bound = (
        fit_stack({"scorer": list(matrices)}, matrices, examples, RECIPES["stack"], 0, context)
        for context in (["sides"], [])
    )
    assert free.results["ensemble"]["auroc"] > 0.95 > bound.results["ensemble"]["auroc"]
    assert free.stack.tops[0].weights[0].min() < 0 < free.stack.tops[0].weights[1].min()


def test_a_fit_is_the_same_on_one_core_as_on_several():
    examples = Examples(IS_MACHINE, np.arange(600), np.zeros(600, int))
    arguments = ({"probe": ["a", "b"]}, {"a": SIGNAL[:, :2], "b": SIGNAL[:, 1:]}, examples, RECIPES["stack"], 0)
    default, tops = torch.get_num_threads(), []
    try:
        for cores in (1, 3):
            torch.set_num_threads(cores)
            tops.append(fit_stack(*arguments).stack.tops[0].weights)
            assert torch.get_num_threads() == cores
    finally:
        torch.set_num_threads(default)
    np.testing.assert_array_equal(*tops)


def test_a_top_takes_either_members_word_where_a_sum_would_cancel_and_survives_saving(tmp_path):
    kinds = np.arange(len(IS_MACHINE)) % 2 * 2 - 1
    logits = np.random.default_rng(0).normal(size=(len(kinds), 2)) + 5 * np.outer(IS_MACHINE * kinds, [1, -1])
    data = (logits, IS_MACHINE, None)
    (top, curve), (plane, _) = (train(data, [data], 0) for train in (train_experts, train_by_lbfgs))
    assert ((top.logits(logits) > 0) == IS_MACHINE).mean() > 0.95
    assert ((plane.logits(logits) > 0) == IS_MACHINE).mean() < 0.7
    assert (top.weights > 0).all() and curve[-1] < curve[0]

    stack = Stack((Tier("scorer", (), Gate(0, 0), 1),), {}, (top,), False)
    for name, content in FittedEnsemble(stack, {}, {}, 120, ["en"]).files().items():
        (tmp_path / name).write_bytes(content)
    np.testing.assert_allclose(
        FittedEnsemble.load(tmp_path).stack.tops[0].logits(logits), top.logits(logits), atol=1e-4
    )


def test_a_member_with_a_style_learns_that_style_alone():
    is_chat = IS_MACHINE & (np.arange(len(IS_MACHINE)) % 4 == 0)
    score = SIGNAL[:, 2:] + np.where(is_chat, 3, -3)[:, None] * IS_MACHINE[:, None]
    examples = Examples(IS_MACHINE, np.arange(len(score)), np.zeros(len(score), int), {"a@chat": is_chat})
    heads = fit_stack(
        {"probe": ("a", "a@chat")}, {"a": score, "a@chat": score}, examples, RECIPES["stack"], 0
    ).stack.heads
    assert heads["a"].weights[0] < 0 < heads["a@chat"].weights[0]


def test_a_classifiers_feature_is_its_log_odds_in_any_precision(classifier):
    probability = Scanner(detectors="classifier", classifier=classifier).score(TEXTS)["score_classifier"].to_numpy()
    exact = np.ravel(features(TEXTS, "classifier", classifier=classifier))
    np.testing.assert_allclose(exact, np.log(probability / (1 - probability)), atol=1e-4)
    rough = Scanner(vectors="classifier", classifier=classifier, tolerance=0.04).score(TEXTS)["vector_classifier"]
    np.testing.assert_allclose(np.ravel(rough.to_pylist()), exact, atol=0.1)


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


def trust(fitted):
    """Of the first top in the second member, against that in the first."""
    first, second = fitted.stack.tops[0].weights.sum(1)
    return second / first


def test_the_top_distrusts_a_member_that_only_memorises():
    twins = np.repeat(np.arange(300), 2)  # each row twice, as one pair: ungrouped folds would reward remembering
    noise = np.random.default_rng(1).normal(size=(300, 400))
    matrices = {"signal": SIGNAL[twins], "noise": noise[twins]}
    fitted, leaky = (
        fit_stack({"probe": list(matrices)}, matrices, Examples(IS_MACHINE[twins], each, each * 0), RECIPES["stack"], 0)
        for each in (twins, np.arange(600))
    )
    assert fitted.curves["noise"][-1][0] < fitted.curves["signal"][-1][0]  # on its training rows it looks the better
    assert trust(fitted) < 0.2 < trust(leaky)
    assert fitted.rows == {"training": 480, "validation": 60, "test": 60}


def test_the_top_half_trusts_a_member_that_knows_only_its_own_sources():
    random, rows = np.random.default_rng(0), np.arange(1800)
    is_machine, sources = random.random(len(rows)) < 0.5, rows % 3
    local = random.normal(size=(len(rows), 3))
    local[rows, sources] += 3 * (is_machine - 0.5)  # each source gives its labels away in a column of its own
    matrices = {"general": random.normal(size=(len(rows), 1)) + 1.5 * is_machine[:, None], "local": local}
    by_source, by_group = (
        fit_stack({"probe": list(matrices)}, matrices, Examples(is_machine, rows, each), RECIPES["stack"], 0)
        for each in (sources, sources * 0)
    )
    assert 0.2 < trust(by_source) < 0.5 < trust(by_group)
    assert source_folds(Examples(is_machine, rows, np.where(is_machine, 3, sources)), len(rows)) is None


def test_a_blind_tier_still_passes_on_only_its_share_of_human_passages():
    matrices = {"blind": SIGNAL[:, 2:], "sharp": SIGNAL[:, :1]}
    examples = Examples(IS_MACHINE, np.arange(600), np.zeros(600, int))
    _, dear = fit_stack({"probe": ["blind"], "scorer": ["sharp"]}, matrices, examples, RECIPES["stack"], 0).stack.tiers
    assert dear.reached == pytest.approx(MOST_PASSED["scorer"], abs=0.02)
