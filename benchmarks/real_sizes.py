"""Checks and times the engine at the papers' model sizes, with random weights. For a GPU host without Ray or a hub.

python -m benchmarks.real_sizes FOLDER [--only scoring,detectgpt,7b] [--toy]

The checkpoints are written to FOLDER once, and take about 37 GB. A random T5 seldom ends a gap, so both fillers run
to their length limits, and the published one is allowed a single attempt.
"""

import argparse
import time
from pathlib import Path

import numpy as np

from benchmarks import speed
from benchmarks.stand_ins import random_model
from benchmarks.timing import in_fresh_process
from benchmarks.workloads import texts_of
from detectors import Scanner


def time_pair(scorer: str, reference: str, precision: str, count: int) -> tuple[float, dict[str, np.ndarray]]:
    detectors = ["log_prob", "fast_detectgpt", "binoculars"]
    scanner = Scanner(detectors=detectors, scorer=scorer, reference=reference, precision=precision)
    scanner.score(texts_of("paragraphs", None, 2))
    started = time.perf_counter()
    table = scanner.score(texts_of("paragraphs", None, count))
    rate = np.sum(table["n_tokens"]) / (time.perf_counter() - started)
    return rate, {name: table[f"score_{name}"].to_numpy() for name in detectors}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="scoring,detectgpt,7b")
    parser.add_argument("--toy", action="store_true", help="one narrow layer each, to try the script on a CPU")
    options = parser.parse_args()
    parts, toy = options.only.split(","), options.toy

    def model(name: str) -> str:
        return random_model(options.folder, name, texts_of("pages", None, 300), toy)

    alone = ["--no-ray", "--no-ctranslate2", "--attempts", "1", "--scale", "0.05" if toy else "5"]
    if "scoring" in parts:
        speed.main([*alone, "--scorer", model("gpt2-xl"), "--only", "log_prob,fast_detectgpt"])
    if "detectgpt" in parts:
        speed.main([*alone, "--scorer", model("gpt2-xl"), "--filler", model("t5-3b"), "--only", "detectgpt"])
    if "7b" in parts:
        pair, count = (model("7b-a"), model("7b-b")), 8 if toy else 200
        (slow, exact), (fast, scores) = (
            in_fresh_process(time_pair, *pair, each, count) for each in ("float32", "auto")
        )
        errors = ", ".join(f"{name} {np.abs(scores[name] - exact[name]).max():.4f}" for name in exact)
        print(f"\n7B pair: {fast:,.0f} tokens/s, {fast / slow:.1f}x its float32 speed. Largest errors: {errors}")


if __name__ == "__main__":
    main()
