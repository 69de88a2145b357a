"""Times curvescan against the published procedures, other engines and the device's ceiling, in one run.

python -m benchmarks.speed [--short FILE] [--paragraphs FILE] [--pages FILE]
"""

import argparse
import importlib.util
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import contenders
from benchmarks.contenders import Task
from benchmarks.timing import Timed, ceilings, in_fresh_process, time_contender, time_scan
from benchmarks.workloads import MEDIAN_WORDS, texts_of
from detectors.engine.loading import inspect, load_config
from detectors.engine.tokens import Tokenizer
from detectors.hub import Checkpoint
from detectors.settings import BASELINES, DEFAULTS
from detectors.windows import Windowing

TEXTS = {"short": 600, "paragraphs": 150, "pages": 50}
SLOW_SHARE = 5  # slow contenders get one in so many texts
SCAN_MULTIPLE = 3  # Ray gets so many times more, as it is meant for longer jobs
DETECTGPT_TEXTS = 20


@dataclass(frozen=True)
class Workload:
    name: str
    texts: list[str]
    tokens: np.ndarray
    flops: np.ndarray  # of the matrix products in one pass, causal attention included


def workload(name: str, texts: list[str], scorer: str) -> Workload:
    """The other engines cannot take a page longer than the context, so all contenders are given its windows."""
    checkpoint = Checkpoint.find(scorer)
    model, config, tokenizer = inspect(checkpoint, "causal"), load_config(checkpoint), Tokenizer.of(checkpoint)
    windowing = Windowing(tokenizer.token_starts, min(model.context, 2048) - len(tokenizer.prefix), 8)
    texts = [window for windows in windowing.split(texts) for window in windows]
    tokens = np.array([len(ids) for ids in tokenizer.encode(texts)])
    attention = 2.0 * config.num_hidden_layers * config.hidden_size * tokens**2
    return Workload(name, texts, tokens, (tokens - 1) * model.flops_per_token + attention)


class Table:
    def __init__(self, ceiling: float) -> None:
        self.ceiling = ceiling
        self.baselines: dict[str, tuple[float, list[float]]] = {}

    def start(self, title: str) -> None:
        self.baselines.clear()
        print(f"\n{title}\n\n| texts | engine | texts/s | tokens/s | x published | of ceiling | largest error |")
        print("|---|---|--:|--:|--:|--:|--:|", flush=True)

    def add(self, work: Workload, engine: str, timed: Timed, one_pass: bool = True) -> None:
        """The first engine of a workload is its baseline, for speed and for float32 scores."""
        count = len(timed.scores)
        rate = work.tokens[:count].sum() / timed.seconds
        baseline, exact = self.baselines.setdefault(work.name, (rate, timed.scores))
        share = f"{work.flops[:count].sum() / timed.seconds / self.ceiling:.0%}" if one_pass else ""
        error = f"{max(abs(a - b) for a, b in zip(exact, timed.scores, strict=False)):.4f}" if one_pass else ""
        cells = [
            work.name,
            engine,
            f"{count / timed.seconds:.2f}",
            f"{rate:,.0f}",
            f"{rate / baseline:.1f}",
            share,
            error,
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


def compare(table: Table, task: Task, works: list[Workload], counts: list[int], engines: dict, on_ray: bool) -> None:
    """`engines` maps a name to its loader and the share of the texts that it gets."""
    one_pass, warm_up = task.detectors != "detectgpt", texts_of("paragraphs", None, 2)
    for name, (load, share) in engines.items():
        lots = [work.texts[: max(count // share, 2)] for work, count in zip(works, counts, strict=True)]
        for work, timed in zip(works, in_fresh_process(time_contender, load, warm_up, lots), strict=True):
            table.add(work, name, timed, one_pass)
    for work, count in zip(works, counts, strict=True) if on_ray else ():
        timed, startup = in_fresh_process(time_scan, task.options(), work.texts[: count * SCAN_MULTIPLE])
        table.add(work, f"curvescan `scan`, after {startup:.0f} s to start and stop", timed, one_pass)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for kind in MEDIAN_WORDS:
        parser.add_argument(f"--{kind}", type=Path, help="a Parquet file with a text column")
    parser.add_argument("--scorer", default=DEFAULTS["scorer"][0])
    parser.add_argument("--filler", default=DEFAULTS["filler"])
    parser.add_argument("--only", default="log_prob,fast_detectgpt,baselines,detectgpt,adaptive", help="the tables")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of texts")
    parser.add_argument("--attempts", type=int, default=10, help="of the published filler, for one rewrite")
    parser.add_argument("--no-ray", action="store_true")
    parser.add_argument("--no-ctranslate2", action="store_true")
    options = parser.parse_args(arguments)
    tables, on_ray = options.only.split(","), not options.no_ray and bool(importlib.util.find_spec("ray"))

    peaks = in_fresh_process(ceilings)
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU core(s)"
    print(f"Ceiling of {device}: " + ", ".join(f"{peak / 1e9:,.0f} GFLOP/s in {name}" for name, peak in peaks.items()))
    table = Table(max(peaks.values()))
    counts = [max(int(count * options.scale), 2) for count in TEXTS.values()]
    works = [
        workload(kind, texts_of(kind, getattr(options, kind), count * SCAN_MULTIPLE), options.scorer)
        for kind, count in zip(TEXTS, counts, strict=True)
    ]

    def task(detectors: str, perturbations: int | None = None) -> Task:
        return Task(detectors, options.scorer, options.filler, perturbations, options.attempts)

    def pair(task: Task, share: int = SLOW_SHARE) -> dict:
        return {
            "published": (partial(contenders.published_procedure, task), share),
            "curvescan `Scanner`": (partial(contenders.curvescan, task), 1),
        }

    if "log_prob" in tables:
        table.start("Mean log-prob")
        scoring = task("log_prob")
        engines = pair(scoring)
        for precision in ("bfloat16", "float32") if "bfloat16" in peaks else ():
            engines[f"curvescan `Scanner`, {precision}"] = (partial(contenders.curvescan, scoring, precision), 2)
        engines["stock transformers, batched bfloat16"] = (
            partial(contenders.stock_bfloat16, scoring),
            2 if "bfloat16" in peaks else 20,
        )
        with_ctranslate2 = not options.no_ctranslate2 and importlib.util.find_spec("ctranslate2")
        for kind in ("float32", "int8") if with_ctranslate2 else ():
            engines[f"CTranslate2 {kind}"] = (partial(contenders.ctranslate2, scoring, kind), 2)
        compare(table, scoring, works, counts, engines, on_ray=False)
    if "fast_detectgpt" in tables:
        table.start("Fast-DetectGPT")
        compare(table, task("fast_detectgpt"), works, counts, pair(task("fast_detectgpt")), on_ray)
    if "baselines" in tables:
        table.start("The four baselines together")
        compare(table, task(",".join(BASELINES)), works, counts, pair(task(",".join(BASELINES)), 15), on_ray=False)
    count = max(int(DETECTGPT_TEXTS * options.scale), 2)
    if "detectgpt" in tables:
        table.start("DetectGPT, K = 10")
        compare(table, task("detectgpt", 10), works[1:2], [count], pair(task("detectgpt", 10)), on_ray)
    if "adaptive" in tables:
        table.start("DetectGPT: published at K = 100, curvescan with adaptive K")
        compare(table, task("detectgpt"), works[1:2], [count], pair(task("detectgpt"), 10), on_ray=False)


if __name__ == "__main__":
    main()
