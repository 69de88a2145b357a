"""Rebuilds the ensemble and the calibrations that ship in `detectors/default`. See docs/model-card.md.

python -m jobs.rebuild WORK_FOLDER INPUT...
"""

import argparse
import hashlib
import shutil
from collections.abc import Iterator, Sequence
from math import inf
from pathlib import Path
from typing import Any

import pandas as pd

from detectors.calibration import FILE, LEAST_WORDS
from detectors.ensemble.cascade import BUILT_IN
from detectors.ensemble.fitted import DESCRIPTION, WEIGHTS
from detectors.passages import PASSAGE_WORDS
from detectors.stages.judge import HUMAN, MACHINE
from jobs.calibrating import calibrate
from jobs.cli.terminal import Terminal
from jobs.config import FitConfig
from jobs.fitting import fit
from jobs.generating import generate
from jobs.output import write_json
from jobs.reporter import Reporter

COLUMNS = ["id", "text", "label", "source", "generator", "pair_id"]
WEB = "web"  # the source of human texts without a machine partner, and of the continuations written for them
HELD_OUT = {"paired": 0.25, WEB: 0.5}  # the share of the pairs that is kept from the fit, for calibration
NOT_CHAT = r"^(?:davinci|gpt2|gpt-j|gpt-neo|opt-|flan-t5)"  # generators that were not tuned to converse
PROMPT_WORDS = 150  # a page gives a prompt every so many words
WRITERS: dict[str, dict[str, Any]] = {
    "openai-community/gpt2": {"pairs": 96, "top_k": 40},
    "HuggingFaceTB/SmolLM2-360M": {"pairs": 64, "top_k": 50, "temperature": 0.9},
    "HuggingFaceTB/SmolLM2-360M-Instruct": {"pairs": 64, "top_k": 50, "temperature": 0.9},
}
# Sampled hot or from the whole vocabulary, text has the unlikely words that would otherwise always mean a person.
HOT_WRITERS: dict[str, dict[str, Any]] = {
    "HuggingFaceTB/SmolLM2-360M-Instruct": {"pairs": 64, "top_k": 100, "temperature": 1.3},
    "HuggingFaceTB/SmolLM2-135M-Instruct": {"pairs": 128, "top_k": 0},
}
ENSEMBLE: dict[str, Any] = {
    "scorer": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "reference": "HuggingFaceTB/SmolLM2-135M",
    "classifier": "openai-community/roberta-base-openai-detector",
    "members": "ngrams@chat,hidden:4,hidden:4@chat,sequence,sequence@chat,coldness,preference,classifier",
    "dear_passages": 17_000,
}
# By --tiers, the most to calibrate on: human texts, excerpts of them, machine texts, and words in a text. Few whole
# texts are short, and short ones need a threshold of their own. Without gates a text costs about five times as much.
CALIBRATION_TEXTS = {"first": (5000, 600, 1000, inf), "cascade": (5000, 600, 400, inf), "all": (5000, 600, 400, 400)}


def rebuild(work: Path, inputs: Sequence[Path], target: Path, reporter: Reporter) -> None:
    """Every step keeps its results in `work`, so a second run resumes."""
    config = fit_config(work, inputs, reporter)
    results = fit(config, reporter=reporter)
    fitted, held_out = (pd.read_parquet(work / f"{name}.parquet") for name in ("fitted", "held-out"))
    shuffled, calibrations = held_out.iloc[held_out.id.map(_uniform).argsort()], {}
    humans, machines = (shuffled[shuffled.label == label] for label in (HUMAN, MACHINE))
    for tiers, (*sizes, words) in CALIBRATION_TEXTS.items():
        kinds = zip((humans, excerpts(humans), machines), sizes, strict=True)
        texts = [each[each.text.str.split().str.len() <= words][:size] for each, size in kinds]
        _write_if_changed(pd.concat(texts), path := work / f"calibration-{tiers}.parquet")
        options: dict[str, Any] = {"ensemble": config.output, "tiers": tiers, "keep": "source,origin,generator"}
        calibrations[tiers] = calibrate(path, work / tiers, overwrite=True, reporter=reporter, **options)

    files = {name: work / "ensemble" / name for name in (DESCRIPTION, WEIGHTS)}
    for name, path in (files | {f"{tiers}/{FILE}": work / tiers / FILE for tiers in calibrations}).items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)
    counts = pd.concat([fitted, held_out]).groupby(["origin", "generator", "held_out"]).size().unstack(fill_value=0)
    manifest = {
        "format_version": 1,
        "inputs": {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in inputs},
        "texts": {" / ".join(key): "{} fitted on, {} held out".format(*row) for key, row in counts.iterrows()},
        "writers": WRITERS,
        "hot_writers": HOT_WRITERS,
        "fit": results,
        "calibrations": calibrations,
    }
    write_json(target / "manifest.json", manifest)


def read_corpus(inputs: Sequence[Path]) -> pd.DataFrame:
    """Distinct texts, each marked `held_out` or not by a hash of its pair."""
    corpus = pd.concat([pd.read_parquet(path, columns=COLUMNS) for path in inputs])
    corpus = corpus.drop_duplicates("text", ignore_index=True)
    corpus["origin"] = corpus.source
    corpus.loc[~corpus.source.isin(corpus.source[corpus.label == MACHINE]), "source"] = WEB
    corpus["pair_id"] = corpus.pair_id.fillna(corpus.id)
    # Data sets that pair their machine texts with another's human ones are one source with it.
    owners = corpus.pair_id.map(corpus[corpus.label == HUMAN].groupby("pair_id").source.first())
    corpus["source"] = owners.groupby(corpus.source.to_numpy()).transform(lambda each: each.mode().get(0, each.name))
    shares = (corpus.source == WEB).map({True: HELD_OUT[WEB], False: HELD_OUT["paired"]})
    return corpus.assign(held_out=corpus.pair_id.map(_uniform) < shares).sort_values("id", ignore_index=True)


def continuations(corpus: pd.DataFrame, work: Path, reporter: Reporter) -> pd.DataFrame:
    """Model-written web text, without which the fit would learn that web means human."""
    pages = corpus[(corpus.source == WEB) & ~corpus.held_out & (corpus.label == HUMAN)]
    prompts = pd.DataFrame(
        {"id": f"{page.id}@{start}", "page": page.pair_id, "text": " ".join(words[start : start + PROMPT_WORDS])}
        for page in pages.itertuples()
        for words in [page.text.split()]
        for start in range(0, min(len(words) - PROMPT_WORDS // 2, 3 * PROMPT_WORDS), PROMPT_WORDS)
    ).sample(frac=1, random_state=0)
    texts = pd.concat(
        [*_written(prompts, WRITERS, "", work, reporter), *_written(prompts[::-1], HOT_WRITERS, "-hot", work, reporter)]
    )
    return texts.assign(pair_id=texts.page, source=WEB, origin="model-written", held_out=False).drop(columns="page")


def _written(
    prompts: pd.DataFrame, writers: dict[str, dict[str, Any]], suffix: str, work: Path, reporter: Reporter
) -> Iterator[pd.DataFrame]:
    for place, (writer, options) in enumerate(writers.items()):
        given, path = (work / f"{kind}-{Path(writer).name}{suffix}.parquet" for kind in ("prompts", "written"))
        if not path.exists():
            prompts[place :: len(writers)].to_parquet(given, index=False)
            lengths: dict[str, Any] = {"prompt_tokens": 20, "tokens": 170}
            generate(given, path, source=writer, keep="page", reporter=reporter, **lengths, **options)
        texts = pd.read_parquet(path).query("label == @MACHINE")
        yield texts.assign(id=texts.id + suffix, generator=texts.generator + suffix)


def excerpts(texts: pd.DataFrame) -> pd.DataFrame:
    """The opening of each long text, at lengths from the least that is judged up to a passage."""
    lengths = (LEAST_WORDS + int(_uniform(f"{name} words") * (PASSAGE_WORDS - LEAST_WORDS)) for name in texts.id)
    openings = [" ".join(text.split()[:words]) for text, words in zip(texts.text, lengths, strict=True)]
    long = texts.text.str.split().str.len() > 2 * PASSAGE_WORDS  # or the excerpt would all but repeat its text
    return texts.assign(id=texts.id + "-opening", text=openings)[long]


def fit_config(work: Path, inputs: Sequence[Path], reporter: Reporter) -> FitConfig:
    """Writes the texts to fit on, and those held out, into the work folder."""
    work.mkdir(parents=True, exist_ok=True)
    corpus = read_corpus(inputs)
    corpus = pd.concat([corpus, continuations(corpus, work, reporter)])
    is_chat = (corpus.label == MACHINE) & (corpus.source != WEB) & ~corpus.generator.str.contains(NOT_CHAT)
    corpus["style"] = is_chat.map({True: "chat", False: ""})
    corpus = corpus[corpus.text.str.split().str.len() >= LEAST_WORDS]
    for name, texts in (("fitted", corpus[~corpus.held_out]), ("held-out", corpus[corpus.held_out])):
        _write_if_changed(texts, work / f"{name}.parquet")
    return FitConfig(inputs=(str(work / "fitted.parquet"),), output=str(work / "ensemble"), overwrite=True, **ENSEMBLE)


def _write_if_changed(texts: pd.DataFrame, path: Path) -> None:
    """An untouched file keeps its stored scores."""
    content = texts.to_parquet(index=False)
    if not path.exists() or path.read_bytes() != content:
        path.write_bytes(content)


def _uniform(name: str) -> float:
    return int(hashlib.sha1(name.encode()).hexdigest()[:8], 16) / 16**8


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for what is computed on the way")
    parser.add_argument("inputs", type=Path, nargs="+", help=f"Parquet files with the columns {', '.join(COLUMNS)}")
    parser.add_argument("--target", type=Path, default=BUILT_IN)
    arguments = parser.parse_args()
    rebuild(arguments.work.resolve(), arguments.inputs, arguments.target, Terminal())
