"""What the built-in verdicts do on held-out texts: gates, disguises, planted passages, long pages, shares and alerts.

python -m benchmarks.verdicts WORK

WORK is the folder of `python -m jobs.rebuild`, whose stored scores it uses where it can.
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors import Scanner
from detectors.calibration import Calibration, Sample
from detectors.drift import Count, has_risen
from detectors.ensemble.cascade import BUILT_IN
from detectors.ensemble.examples import misspell
from detectors.metrics import evaluate_scores
from detectors.share import ShareEstimator
from detectors.stages.judge import Judge
from jobs.output import OutputFolder

RANDOM = np.random.default_rng(0)
HOMOGLYPHS = str.maketrans("aeopcx", "\u0430\u0435\u043e\u0440\u0441\u0445")


def stored(work: Path, tiers: str) -> pd.DataFrame:
    folder = max((work / f"{tiers}-scores").iterdir(), key=lambda path: path.stat().st_mtime)
    judged = Judge.of(Calibration.load(BUILT_IN / tiers), 0.01).judge(OutputFolder(folder).read_scores())
    return judged.to_pandas().assign(
        flagged=lambda rows: rows.verdict == "machine", is_machine=lambda rows: rows.label == "machine"
    )


def auroc(rows: pd.DataFrame, scores: np.ndarray) -> float:
    return evaluate_scores(np.asarray(scores, float), (rows.label == "machine").to_numpy())["auroc"]


def held_out(scans: dict[str, pd.DataFrame]) -> None:
    for tiers, rows in scans.items():
        rates = rows[rows.verdict != "unknown"].groupby("label").flagged.mean()
        print(f"--tiers {tiers}: AUROC {auroc(rows, rows.score_ensemble):.3f}; flagged {rates.round(4).to_dict()}")
    cascade = scans["cascade"]
    humans = cascade[~cascade.is_machine]
    print("Humans flagged by source:", humans.groupby("source").flagged.mean().round(4).to_dict())
    print(
        "by words:", humans.groupby(pd.cut(humans.n_words, [0, 180, 400, 1000, 10**6])).flagged.mean().round(4).tolist()
    )
    print(
        "Machines flagged by source:", cascade[cascade.is_machine].groupby("source").flagged.mean().round(3).to_dict()
    )
    caught = scans["all"].query("flagged and is_machine and id in @cascade.id").id
    print(f"The cascade keeps {cascade.set_index('id').flagged[caught].mean():.1%} of {len(caught)} detections.")


def shares_and_alerts(rows: pd.DataFrame) -> None:
    """Calibrations and corpora are drawn afresh from the stored scores, with replacement."""
    humans, machines = (rows[(rows.verdict != "unknown") & (rows.label == label)] for label in ("human", "machine"))

    def draw(pool: pd.DataFrame, count: int) -> Sample:
        chosen = RANDOM.integers(len(pool), size=count)
        return Sample(pool.n_words.to_numpy()[chosen], pool.score_ensemble.to_numpy()[chosen])

    def night(judge: Judge, share: float, size: int = 5000) -> Count:
        samples = draw(humans, size - int(share * size)), draw(machines, int(share * size))
        return Count(size, int(sum((each.scores > judge.thresholds.at(each.words)).sum() for each in samples)))

    samples = ((draw(humans, len(humans)), draw(machines, len(machines))) for _ in range(200))
    judges = [Judge.of(Calibration.fit({"detectors": "ensemble"}, ["en"], 0.01, *each), 0.01) for each in samples]
    for share in (0, 0.05, 0.2, 0.5):
        found = [ShareEstimator(judge).share(night(judge, share).flagged, 5000, 5000) for judge in judges]
        print(f"Share {share:.0%}: covered {np.mean([each['low'] <= share <= each['high'] for each in found]):.1%}")
    for share in (0, 0.05):
        alerts = np.mean([has_risen(night(judge, 0), night(judge, share)) for judge in judges * 5])
        print(f"{share:.0%} planted in 5,000 new documents: alerts on {alerts:.1%} of 1,000 nights")


def disguises(scanner: Scanner, texts: pd.DataFrame, trials: int) -> None:
    rows = texts.groupby(["source", "label"]).head(trials // 4)
    clean = [" ".join(text.split()[:130]) for text in rows.text]
    forms = {"clean": clean, "2% misspelt": [misspell(text, 0.02, RANDOM) for text in clean]}
    scores = {name: scanner.score(each)["score_ensemble"].to_numpy() for name, each in forms.items()}
    scores["2% misspelt, machine texts only"] = np.where(
        rows.label == "machine", scores["2% misspelt"], scores["clean"]
    )
    print(
        f"AUROC on {len(rows)} texts of 130 words:",
        {name: round(auroc(rows, each), 3) for name, each in scores.items()},
    )
    swapped = scanner.score([text.translate(HOMOGLYPHS) for text in clean[:20]])["score_ensemble"].to_numpy()
    print(f"Homoglyphs move a score by at most {np.abs(swapped - scores['clean'][:20]).max():.3f}")


def planted(scanner: Scanner, texts: pd.DataFrame, trials: int) -> None:
    pages = itertools.cycle(texts.query("label == 'human' and source == 'web'").text)
    words = (word for page in pages for word in page.split())
    hosts = [" ".join(itertools.islice(words, 2000)) for _ in range(trials)]
    long_enough = texts[(texts.label == "machine") & (texts.text.str.split().str.len() >= 200)]
    passages = [" ".join(text.split()[:200]) for text in long_enough.text[:trials]]
    alone, whole = scanner.score(passages), scanner.score([f"{a} {b}" for a, b in zip(hosts, passages, strict=True)])
    inside, marked = (
        np.array(
            [
                sum(max(span["end"] - max(span["start"], len(host) * after), 0) for span in spans)
                for host, spans in zip(hosts, whole["spans"].to_pylist(), strict=True)
            ]
        )
        for after in (1, 0)
    )
    print(
        f"200 words after 2,000: caught alone {flagged_share(alone):.0%}, located {(inside > 0).mean():.0%};", end=" "
    )
    print(f"{inside.sum() / marked.sum():.0%} of the flagged characters are inside ({trials} trials)")
    print(f"Human pages of 2,000 words flagged: {flagged_share(scanner.score(hosts)):.1%} of {trials}")


def long_base_texts(scanner: Scanner, texts: pd.DataFrame, trials: int) -> None:
    """The gates' worst case. The corpus has few such texts, so each is three by one generator, end to end."""
    base = texts[(texts.label == "machine") & (texts["style"] != "chat")]
    threes = base.groupby([base.groupby("generator").cumcount() // 3, "generator"]).text.agg(" ".join)[:trials].tolist()
    gated, whole = (flagged_share(each.score(threes)) for each in (scanner, Scanner(tiers="all")))
    print(f"{len(threes)} long texts by base models: the cascade flags {gated:.0%}, all tiers {whole:.0%}")


def flagged_share(table: pa.Table) -> float:
    return float(np.mean(np.array(table["verdict"]) == "machine"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--trials", type=int, default=100)
    options = parser.parse_args()
    scans = {tiers: stored(options.work, tiers) for tiers in ("first", "cascade", "all")}
    held_out(scans)
    shares_and_alerts(scans["cascade"])
    texts = pd.read_parquet(options.work / "held-out.parquet").sample(frac=1, random_state=0)
    scanner = Scanner()
    disguises(scanner, texts, options.trials)
    planted(scanner, texts, options.trials)
    long_base_texts(scanner, texts, options.trials)


if __name__ == "__main__":
    main()
