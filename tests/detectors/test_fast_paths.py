"""Every tuned route against the stock model in float32."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from detectors import InputError, Scanner
from detectors.engine import fusing, linear
from detectors.engine.batching import by_length, pad, run_batched
from detectors.engine.causal import CausalLM
from detectors.engine.device import Device
from detectors.engine.filler import T5Filler
from detectors.engine.loading import inspect
from detectors.engine.precision import independent_tokens, tokens_to_keep_tolerance
from detectors.engine.sampling import draw
from detectors.engine.scorer import runs_of
from detectors.hub import Checkpoint
from detectors.sampling import Sampling
from detectors.settings import EngineSettings
from tests.support import models
from tests.support.models import TEXTS

SINGLE = ["log_prob", "rank", "log_rank", "entropy", "lrr", "fast_detectgpt"]
OWN_LOGITS = {"gemma2", "granite"}  # their logits are more than a linear map


def check_against_stock(folder):
    scanner = Scanner(detectors=SINGLE, scorer=folder, precision="float32")
    rows = scanner.score([*TEXTS, TEXTS[0][:-6], "Two words"]).to_pylist()
    expected = models.plain_scores(folder, TEXTS[0])
    for row in (rows[0], scanner.score(TEXTS[0]).to_pylist()[0]):  # among others, and alone
        assert {name: row[f"score_{name}"] for name in SINGLE} == pytest.approx(expected, rel=1e-3)
    for precision, tolerance in (("auto", 0.01), ("bfloat16", 0.03)):
        table = Scanner(detectors="log_prob", scorer=folder, precision=precision).score(TEXTS)
        exact = [row["score_log_prob"] for row in rows[: len(TEXTS)]]
        assert table["score_log_prob"].to_pylist() == pytest.approx(exact, abs=tolerance)
    return scanner.stages[1].instrument().models[folder]


@pytest.mark.parametrize("architecture", models.ARCHITECTURES)
def test_architectures_agree_with_their_own_logits(tmp_path, architecture):
    model = check_against_stock(models.causal(tmp_path, architecture))
    assert any(isinstance(module, linear.TunedLinear) for module in model.model.modules()), "fell back to stock"
    assert (model.head is None) == (architecture in OWN_LOGITS)


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("architecture", ["gpt2", "llama"])
def test_the_routes_of_gpus_and_other_processors(tmp_path, monkeypatch, architecture, onednn):
    routes = [("cpu", torch.float32)] * onednn
    monkeypatch.setattr(linear, "_prefers_onednn", lambda device, dtype: (device.type, dtype) in routes)
    monkeypatch.setattr("detectors.engine.causal.use_block_attention", lambda *_: None)
    assert check_against_stock(models.causal(tmp_path, architecture)).head is not None


def test_a_model_that_the_swaps_would_change_runs_as_stock(tmp_path, monkeypatch):
    monkeypatch.setitem(linear._ACTIVATIONS, "NewGELUActivation", linear._ACTIVATIONS["ReLU"])
    folder = models.causal(tmp_path)
    for precision in ("auto", "float32"):
        score = Scanner(detectors="log_prob", scorer=folder, precision=precision).score(TEXTS[0])["score_log_prob"]
        assert score[0].as_py() == pytest.approx(models.plain_scores(folder, TEXTS[0])["log_prob"], rel=1e-5)


def test_a_model_is_refused_for_looking_ahead_but_not_for_coarse_rounding(tmp_path):
    folder = models.causal(tmp_path / "coarse", "gpt_neox")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.get_output_embeddings().weight.data += 3000  # logits as far from zero as those of the small Pythias
    model.save_pretrained(folder)
    score = Scanner(detectors="log_prob", scorer=folder, precision="float32").score(TEXTS[0])["score_log_prob"]
    assert score[0].as_py() == pytest.approx(models.plain_scores(folder, TEXTS[0])["log_prob"], rel=1e-3)

    folder = models.causal(tmp_path / "ahead", "llama")
    config = transformers.AutoConfig.from_pretrained(folder)
    config.is_causal = False
    config.save_pretrained(folder)
    with pytest.raises(InputError, match="is not causal"):
        Scanner(detectors="log_prob", scorer=folder)


@pytest.mark.parametrize("architecture", ["gpt2", "llama", "mistral"])
@torch.no_grad()
def test_a_decoding_step_in_bfloat16_gives_the_stock_logits(tmp_path, architecture):
    folder = models.causal(tmp_path, architecture)
    lm = CausalLM(inspect(Checkpoint.find(folder), "causal"), Device.choose(EngineSettings(precision="bfloat16")))
    ids = torch.randint(1, 500, (3, 50), generator=torch.Generator().manual_seed(0)).to(lm.device.type)
    real = (torch.arange(50) >= torch.tensor([[0], [20], [45]])).long().to(ids.device)
    expected = transformers.AutoModelForCausalLM.from_pretrained(folder).to(ids.device)(ids, attention_mask=real)
    with lm.device.computing_in(torch.bfloat16):
        cache = lm.model(ids[:, :-1], attention_mask=real[:, :-1]).past_key_values
        step = lm.model(ids[:, -1:], attention_mask=real, past_key_values=cache)
    errors = step.logits[:, -1].float().log_softmax(-1) - expected.logits[:, -1].log_softmax(-1)
    assert errors.abs().mean(1).max() < 0.02


def test_a_start_token_is_added_where_the_tokenizer_adds_one(tmp_path):
    check_against_stock(models.causal(tmp_path, "llama", tokenizer=models.byte_tokenizer(start_token=True)))


def test_noisier_models_need_longer_texts_for_bfloat16():
    noise = torch.randn(8, 24, generator=torch.Generator().manual_seed(0))
    assert tokens_to_keep_tolerance(noise * 0.002, 0.01) < 5 < 40 < tokens_to_keep_tolerance(noise * 0.02, 0.01) < 100
    assert (
        tokens_to_keep_tolerance(noise * 0.002 + 0.02, 0.01) == tokens_to_keep_tolerance(noise * np.nan, 0.01) == np.inf
    )


@pytest.mark.parametrize("precision, tolerance", [("float32", 1e-4), ("bfloat16", 0.05)])
@pytest.mark.parametrize(
    "architecture, options",
    [("t5", {}), ("t5", {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}), ("mt5", {}), ("umt5", {})],
)
@torch.no_grad()
def test_t5_steps_give_the_stock_logits(tmp_path, architecture, options, precision, tolerance):
    folder = models.filler(tmp_path, architecture, **options)
    filler = T5Filler(inspect(Checkpoint.find(folder), "filler"), Sampling(), 2, EngineSettings(precision=precision))
    passages = [
        next(filler._passages([ids[:9], ids[9:]], np.random.default_rng(0)))
        for ids in filler.tokenizer.encode(TEXTS[:3])
    ]
    ids, real = pad([passage.ids for passage in passages], filler.device)
    written = ids[:, :12]
    stock = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").to(ids.device)
    expected = stock(ids, real, decoder_input_ids=written).logits

    with filler.device.computing_in(filler.device.dtypes[0]):
        cache, biases = filler.decoder.start(*filler._encode(passages), 12), filler.decoder.position_biases(12)
        rows = [0, 1, 2]
        for position in range(12):
            if position == 6:  # the first row finishes, and the last takes its place
                cache.keep(2, ids.new_tensor([0]), ids.new_tensor([2]))
                rows = [2, 1]
            logits = filler.decoder.step(written[rows, position], position, cache, biases)
            assert (logits - expected[rows, position]).abs().max() < tolerance * expected.abs().max()


@pytest.mark.parametrize(
    "sampling, expected",
    [
        (Sampling(), [0.1, 0.5, 0, 0.15, 0.25]),
        (Sampling(top_k=2), [0, 2 / 3, 0, 0, 1 / 3]),
        (Sampling(top_p=0.8), [0, 5 / 9, 0, 1 / 6, 5 / 18]),
        (Sampling(temperature=0.5), np.array([0.01, 0.25, 0, 0.0225, 0.0625]) / 0.345),
    ],
)
def test_draws_follow_the_distribution(sampling, expected):
    logits = torch.tensor([0.1, 0.5, 0, 0.15, 0.25]).log().expand(2000, 5)
    shares = draw(logits, torch.arange(2000) / 2000, sampling).bincount(minlength=5) / 2000
    assert shares.tolist() == pytest.approx(expected, abs=1e-3)
    assert shares[2] == 0


@given(st.lists(st.lists(st.integers(0, 3), max_size=12), max_size=5))
def test_a_pair_of_tokens_that_recurs_counts_once_within_its_own_text(texts):
    counts = [np.array([*Counter(itertools.pairwise(ids)).values()]) for ids in texts]
    expected = [each.sum() ** 2 / max((each**2).sum(), 1) for each in counts]
    assert independent_tokens([np.array(ids, np.int64) for ids in texts]).tolist() == pytest.approx(expected)


@pytest.mark.parametrize("architecture, padded", [("roberta", True), ("gpt2", False)])
def test_a_classifier_is_padded_only_if_that_changes_nothing(tmp_path, architecture, padded):
    folder = models.classifier(tmp_path, architecture=architecture)
    texts = [TEXTS[0][:length] for length in range(380, 400, 2)]
    tokenize = transformers.AutoTokenizer.from_pretrained(folder)
    stock = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    expected = [stock(tokenize(text, return_tensors="pt").input_ids).logits.softmax(-1)[0, 0].item() for text in texts]
    scanner = Scanner(detectors="classifier", classifier=folder)
    assert scanner.score(texts)["score_classifier"].to_pylist() == pytest.approx(expected, abs=1e-5)
    assert (scanner.stages[1].instrument().most_padding != 0) == padded


@given(st.lists(st.integers(1, 300)), st.integers(1, 1000), st.floats(0, 0.5))
def test_batches_hold_every_item_within_budget_and_padding(lengths, budget, most_padding):
    batches = by_length(lengths, budget, most_padding)
    assert sorted(index for batch in batches for index in batch) == list(range(len(lengths)))
    for sizes in ([lengths[index] for index in batch] for batch in batches):
        padded = max(sizes) * len(sizes)
        assert len(sizes) == 1 or padded <= budget
        assert padded - sum(sizes) <= most_padding * padded


def test_a_batch_that_runs_out_of_memory_is_halved():
    def upper(batch, room=3):
        if len(batch) > room:
            raise torch.OutOfMemoryError
        return [word.upper() for word in batch]

    device, words = Device.choose(EngineSettings()), [f"w{n:02}" for n in range(40)]
    assert run_batched(device, upper, words) == [word.upper() for word in words]
    with pytest.raises(torch.OutOfMemoryError):
        run_batched(device, lambda batch: upper(batch, room=0), words)


@given(st.integers(0, 200), st.integers(2, 50))
def test_overflow_predicts_each_token_once(length, context):
    runs = list(runs_of(0, list(range(length)), context))
    assert [id for run in runs for id in run.ids[run.first :]] == list(range(1, length))
    assert all(len(run) <= context and run.first >= 1 for run in runs)


@pytest.mark.parametrize("architecture, fused", [("llama", True), ("gemma", False)])
@torch.no_grad()
def test_fused_norms_change_nothing(tmp_path, architecture, fused):
    model = transformers.AutoModelForCausalLM.from_pretrained(models.causal(tmp_path, architecture))
    ids = torch.arange(40)[None]
    expected = model(ids).logits
    fusing.fuse_norms(model)
    assert isinstance(model.model.norm, fusing.FusedNorm) == fused
    torch.testing.assert_close(model(ids).logits, expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_the_kernel_and_compiled_blocks_agree_with_float32_on_the_cpu(scorer, other_scorer, monkeypatch):
    monkeypatch.setattr(fusing, "COMPILE_AFTER_TOKENS", 0)
    options = {"detectors": [*SINGLE, "binoculars"], "scorer": scorer, "reference": other_scorer}
    expected = Scanner(device="cpu", precision="float32", **options).score(TEXTS * 2).to_pandas()
    for precision, tolerance in (("float32", 1e-3), ("bfloat16", 0.05)):
        scanner = Scanner(precision=precision, **options)
        pd.testing.assert_frame_equal(scanner.score(TEXTS * 2).to_pandas(), expected, rtol=tolerance, atol=tolerance)
    instrument = scanner.stages[1].instrument()
    assert instrument.predictions.__name__ == "CudaPredictions"
    assert all(model.compiler.compiled and not model.compiler.failed for model in instrument.models.values())
