"""Times the built-in ensemble on random models of the real sizes. For a GPU host without Ray or a hub.

python -m benchmarks.presets_on_gpu FOLDER [--pages FILE] [--machine FILE] [--count N] [--actors 1,2,4] [--toy]

Processes stand in for the actors of a pool: they share the GPU, and each works on two lots at once.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Barrier

import numpy as np

from benchmarks.presets import curvescan, published, table_of_rates
from benchmarks.stand_ins import built_in_ensemble
from benchmarks.timing import in_fresh_process, time_contender
from benchmarks.workloads import mostly_web
from detectors.engine import fusing
from rayutils.pools import MOST_THREADS


def actor(ensemble: str, corpus: list[str], rounds: Sequence[bool], together: Barrier) -> list[float]:
    """Its seconds in each round. In some it stays idle."""
    fusing.COMPILE_AFTER_TOKENS = 0  # as in a long job
    score, seconds = curvescan(ensemble=ensemble, tiers="cascade"), []
    score(corpus)
    for works in rounds:
        together.wait()
        started = time.perf_counter()
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(score, [corpus] * 2 * works))
        seconds.append(time.perf_counter() - started)
    return seconds


def time_actors(ensemble: str, corpus: list[str], counts: Sequence[int]) -> np.ndarray:
    """For each count of actors, the seconds in which each scores the corpus twice."""
    context, places = multiprocessing.get_context("spawn"), range(max(counts))
    with context.Manager() as manager, ProcessPoolExecutor(len(places), context) as pool:
        task = partial(actor, ensemble, corpus, together=manager.Barrier(len(places), timeout=600))
        return np.max(list(pool.map(task, [[place < count for count in counts] for place in places])), axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--pages", type=Path, help="a Parquet file of human web pages")
    parser.add_argument("--machine", type=Path, help="a Parquet file of machine texts")
    parser.add_argument("--count", type=int, default=1700)
    parser.add_argument("--actors", default="1,2,4")
    parser.add_argument("--toy", action="store_true", help="shallow models, to try the script on a CPU")
    options = parser.parse_args()
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(MOST_THREADS))
    corpus = mostly_web(options.pages, options.machine, options.count)
    ensemble = in_fresh_process(built_in_ensemble, options.folder, corpus, options.toy)
    show = table_of_rates(corpus)
    for name, load, texts in [
        ("published Binoculars", partial(published, ensemble), corpus[::12]),
        ("`balanced`, `Scanner`", partial(curvescan, ensemble=ensemble, tiers="cascade"), corpus),
        ("`--tiers all`, `Scanner`", partial(curvescan, ensemble=ensemble, tiers="all"), corpus),
    ]:
        (timed,) = in_fresh_process(time_contender, load, corpus[:2], [texts])
        show(name, len(texts), timed.seconds)
    counts = list(map(int, options.actors.split(",")))
    for count, seconds in zip(counts, time_actors(ensemble, corpus, counts), strict=True):
        show(f"`balanced`, {count} actor(s)", 2 * count * len(corpus), seconds)


if __name__ == "__main__":
    main()
