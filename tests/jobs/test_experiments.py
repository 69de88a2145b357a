"""`generate` and every experiment, at toy size."""

import json

import pandas as pd
import pytest
import torch
import transformers
from sklearn.metrics import roc_auc_score

from detectors import Scanner
from detectors.errors import InputError
from detectors.rewriting import WORD
from jobs import experiment, generate
from jobs.config import EXPERIMENTS, GenerateConfig
from jobs.experiments import designs
from tests.support.corpora import labelled, write
from tests.support.models import TEXTS
from tests.support.server import MODEL

pytestmark = pytest.mark.usefixtures("shared_ray")

SMALL = {"tokens": 90, "prompt_tokens": 10, "min_words": 20}


def test_generate_pairs_each_human_text_with_a_continuation(tmp_path, scorer):
    corpus = labelled(10)
    corpus["text"][2] = "Too short"
    source = write(tmp_path / "in.parquet", corpus)
    result = generate(
        source,
        tmp_path / "out.parquet",
        source=scorer,
        pairs=3,
        top_k=1,
        keep="site",
        precision="float32",
        unit_rows=2,
        **SMALL,
    )
    assert result == {"pairs": 3, "skipped": {"labelled_machine": 3, "too_short": 1}}

    table = pd.read_parquet(tmp_path / "out.parquet")
    assert table.id.tolist() == [f"{pair}-{label}" for pair in (0, 4, 6) for label in ("human", "machine")]
    assert table.site.tolist() == list("aaaabb")
    tokenizer, model = (
        transformers.AutoTokenizer.from_pretrained(scorer),
        transformers.AutoModelForCausalLM.from_pretrained(scorer),
    )
    for pair, (human, machine) in table.groupby("pair_id").text:
        original = " ".join(corpus["text"][int(pair)].split())
        greedy = model.generate(torch.tensor([tokenizer(original).input_ids[:10]]), max_length=90, min_length=90)
        assert original.startswith(human)
        assert tokenizer.decode(greedy[0]).startswith(machine)
        assert len(WORD.findall(human)) == len(WORD.findall(machine))


@pytest.mark.usefixtures("without_actors")
def test_generate_from_questions_does_not_depend_on_the_batch(tmp_path, scorer):
    source = write(
        tmp_path / "in.parquet", {"text": TEXTS[:3], "question": ["Why?", "And what came of it in the end?", None]}
    )
    options = {"source": scorer, "prompt_column": "question", "precision": "float32", "top_p": 0.9, **SMALL}
    assert generate(source, tmp_path / "both.parquet", **options) == {"pairs": 2, "skipped": {"no_prompt": 1}}
    generate(source, tmp_path / "one.parquet", pairs=1, **options)
    both, one = (pd.read_parquet(tmp_path / f"{name}.parquet").text.tolist() for name in ("both", "one"))
    assert one == both[:2]
    assert not one[1].startswith("Why?")


@pytest.mark.usefixtures("without_actors")
def test_a_chat_model_answers_in_its_template_and_may_end(tmp_path, scorer):
    questions = ["Why?", "And <|endoftext|> then?"]
    source = write(tmp_path / "in.parquet", {"text": TEXTS[:2], "question": questions})
    options = {"prompt_column": "question", "chat": True, "precision": "float32", "top_k": 1, **SMALL}
    with pytest.raises(InputError, match="no chat template"):
        generate(source, tmp_path / "out.parquet", source=scorer, **options)

    tokenizer = transformers.AutoTokenizer.from_pretrained(scorer)
    model = transformers.AutoModelForCausalLM.from_pretrained(scorer)
    tokenizer.chat_template = "Q{{ eos_token }}{{ messages[0].content }}{{ eos_token }}A"
    before, after = tokenizer.encode("Q<|endoftext|>"), tokenizer.encode("<|endoftext|>A")
    prompts = [before + tokenizer.encode(each, split_special_tokens=True) + after for each in questions]
    answers = [model.generate(torch.tensor([ids]), max_new_tokens=90)[0, len(ids) :].tolist() for ids in prompts]
    end = list(dict.fromkeys(answers[0]))[3]  # a token of the first answer becomes the end of a turn
    tokenizer.add_special_tokens({"pad_token": tokenizer.convert_ids_to_tokens(end)})
    for part in (tokenizer, model):
        part.save_pretrained(tmp_path / "chat")

    generate(source, tmp_path / "out.parquet", source=str(tmp_path / "chat"), **options)
    first, second = pd.read_parquet(tmp_path / "out.parquet").query("label == 'machine'").text
    assert first == tokenizer.decode(answers[0][: answers[0].index(end)]).strip()
    assert tokenizer.decode(answers[1]).strip().startswith(second)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, scorer, filler):
    folder = tmp_path_factory.mktemp("lab")
    news = write(folder / "news $1.parquet", {"text": [f"Item {n}. {TEXTS[n % 5]}" for n in range(6)]})
    models = {"source": scorer, "filler": filler, "precision": "float32"}
    return {"inputs": news, "output": folder / "out", "perturbations": 5, **models, **SMALL}


def stored(lab):
    return {path: path.stat().st_mtime_ns for path in lab["output"].rglob("*.parquet")}


def test_every_named_experiment_has_a_design():
    assert tuple(designs.DESIGNS) == EXPERIMENTS


def test_the_decodings_are_valid_and_differ():
    configs = [GenerateConfig(inputs="in", output="out", **sampling) for sampling in designs.DECODINGS.values()]
    assert len({(each.top_k, each.top_p) for each in configs}) == len(configs)


@pytest.fixture
def two_variants(monkeypatch):
    monkeypatch.setattr(designs, "DECODINGS", dict(list(designs.DECODINGS.items())[:2]))
    monkeypatch.setattr(designs, "REVISIONS", designs.REVISIONS[::3])


@pytest.mark.usefixtures("two_variants", "without_actors")
@pytest.mark.parametrize(
    "name, column, values",
    [
        ("main", "detector", ["detectgpt", "log_prob", "rank", "log_rank", "entropy", "lrr", "npr", "fast_detectgpt"]),
        ("distributions", "label", ["human", "machine"]),
        ("perturbations", "perturbations", [1, 2, 5]),
        ("length", "source", ["first"]),
        ("decoding", "decoding", ["as given", "top-p 0.96"]),
        ("revision", "revised", ["0%", "24%"]),
        ("scale", "filler", ["random", "filler"]),
        ("cross-model", "scorer", ["first", "second", "mean of all"]),
        ("supervised", "detector", ["classifier", "detectgpt"]),
        ("api", "detector", ["detectgpt", "log_prob"]),
    ],
)
def test_each_experiment_gives_a_table_and_a_plot(lab, scorer, other_scorer, classifier, server, name, column, values):
    extra = {
        "cross-model": {"scorer": [scorer, other_scorer]},
        "supervised": {"classifier": classifier},
        "api": {"endpoint": server.url, "source": MODEL},
    }
    rows = experiment(name=name, **lab | extra.get(name, {}))
    assert list(dict.fromkeys(row[column] for row in rows))[: len(values)] == values
    assert any(row["texts"] and row.get("auroc", 0) is not None for row in rows)
    assert len(json.loads((lab["output"] / f"{name}.json").read_text())["rows"]) == len(rows)
    assert (lab["output"] / f"{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("without_actors")
def test_fewer_rewrites_come_from_the_store_and_equal_a_fresh_scan(tmp_path, lab, scorer, filler):
    lab = lab | {"output": tmp_path}
    experiment(name="main", **lab)
    before = stored(lab)
    rows = experiment(name="main", **lab | {"perturbations": 3})
    experiment(name="length", **lab)
    assert stored(lab) == before

    corpus = pd.read_parquet(next(tmp_path.glob("corpora/*.parquet")))
    fresh = Scanner(
        detectors="detectgpt,npr", scorer=scorer, filler=filler, perturbations=3, precision="float32"
    ).score(corpus.text)
    for name in ("detectgpt", "npr"):
        known = corpus.assign(score=fresh[f"score_{name}"].to_numpy()).dropna()
        assert next(row["auroc"] for row in rows if row["detector"] == name) == pytest.approx(
            roc_auc_score(known.label == "machine", known.score)
        )
