"""Times the presets against the published Binoculars procedure, on a corpus that is 90% human web pages.

python -m benchmarks.presets [--pages FILE] [--machine FILE] [--count N]
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.contenders import Scores
from benchmarks.published import PublishedBinoculars
from benchmarks.timing import in_fresh_process, time_contender, time_scan
from benchmarks.workloads import mostly_web, of_all_lengths, texts_of
from detectors.ensemble.cascade import BUILT_IN
from detectors.ensemble.fitted import FittedEnsemble


def published(ensemble: str = str(BUILT_IN)) -> Scores:
    settings = FittedEnsemble.load(ensemble).settings
    binoculars = PublishedBinoculars(settings["scorer"][0], settings["reference"])
    return lambda texts: list(map(binoculars.score, texts))


def curvescan(**options: str) -> Scores:
    from detectors import Scanner

    scanner = Scanner(**options)
    return lambda texts: scanner.score(texts)["score_ensemble"].to_pylist()


def table_of_rates(corpus: list[str]) -> Callable[[str, int, float], None]:
    """Prints the heading, and gives the function that prints a row. The first row is the baseline."""
    print(f"Words a document: mean {np.mean([len(text.split()) for text in corpus]):.0f}\n")
    print("| engine | documents | documents/s | x published |\n|---|--:|--:|--:|")
    rates = []

    def show(name: str, documents: int, seconds: float) -> None:
        rates.append(documents / seconds)
        print(f"| {name} | {documents:,} | {rates[-1]:,.2f} | {rates[-1] / rates[0]:,.1f} |", flush=True)

    return show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=Path, help="a Parquet file of human web pages")
    parser.add_argument("--machine", type=Path, help="a Parquet file of machine texts")
    parser.add_argument("--count", type=int, default=500)
    options = parser.parse_args()
    corpus = mostly_web(options.pages, options.machine, options.count)
    show = table_of_rates(corpus)
    for name, load, texts in [
        ("published Binoculars", published, of_all_lengths(corpus, 12)),
        ("`balanced`, `Scanner`", partial(curvescan, preset="balanced"), corpus),
        ("`--tiers all`, `Scanner`", partial(curvescan, tiers="all"), of_all_lengths(corpus, 20)),
        ("`full`, `Scanner`", partial(curvescan, preset="full"), of_all_lengths(corpus, 100)),
        ("`screen`, `Scanner`, on one core", partial(curvescan, preset="screen"), corpus * 10),
    ]:
        (timed,) = in_fresh_process(time_contender, load, texts_of("paragraphs", None, 2), [texts])
        show(name, len(texts), timed.seconds)
    for preset, texts in (("balanced", corpus), ("screen", corpus * 100)):
        timed, startup = in_fresh_process(time_scan, {"preset": preset}, texts)
        show(f"`{preset}`, `scan`, after {startup:.0f} s to start and stop", len(texts), timed.seconds)


if __name__ == "__main__":
    main()
