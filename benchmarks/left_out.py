"""The built-in recipe's accuracy on sources and generators that it was not fitted on.

python -m benchmarks.left_out WORK

WORK is the folder of `python -m jobs.rebuild`, whose cached features it uses. For each source the ensemble is fitted
again without it and without its generators, calibrated on unseen passages of the other sources, and tested on the
source's own passages. Those by GPT-2 are no part of the test, since the classifier's makers trained it on that model.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from detectors.calibration import Calibration, Sample
from detectors.ensemble.training import deal
from detectors.metrics import evaluate_scores
from detectors.share import ShareEstimator
from detectors.stages.judge import Judge
from jobs.config import FitConfig
from jobs.fitting import TrainingData
from jobs.rebuild import ENSEMBLE
from jobs.reporter import Reporter

SHARES = (0, 0.05, 0.2, 0.5)


def scores_without(data: TrainingData, left_out: np.ndarray) -> pd.DataFrame:
    """Of the passages that every member has measured. `unseen` marks those of other sources that were not fitted on.

    `cascade` is the ensemble with its gates, which take each passage for a whole document.
    """
    fitted, count = data.fit(~left_out).stack, min(matrix.shape[0] for matrix in data.matrices.values())
    scores, gated, going_on = pd.DataFrame(), np.zeros(count), np.ones(count, bool)
    matrices = {member.name: data.matrices[member.measured_as] for member in data.measurement.members}
    for number, tier in enumerate(fitted.tiers):
        for name in tier.members:
            scores[name] = fitted.heads[name].logits(matrices[name][:count])
        top = fitted.tier_logits(number, scores.to_numpy(), data.examples.text[:count].str.len().to_numpy())
        gated[going_on] = top[going_on]
        going_on &= tier.gate.is_uncertain(top, np.arange(count + 1))
    scores["ensemble"], scores["cascade"] = top, gated
    scores["binoculars"] = data.matrices["binoculars"][:count, 0]
    kept, unseen = data.examples[~left_out], np.zeros(len(left_out), bool)
    unseen[~left_out] = deal(kept.is_machine.to_numpy(), pd.factorize(kept.pair)[0], data.config.seed) < 2
    return scores.assign(unseen=unseen[:count])


def row_for(scores: pd.DataFrame, examples: pd.DataFrame, source: str) -> dict[str, float]:
    own, is_machine = (examples.source == source).to_numpy(), examples.is_machine.to_numpy()
    words = examples.text.str.split().str.len().to_numpy()

    def sample(rows: np.ndarray) -> Sample:
        return Sample(words[rows], scores.ensemble.to_numpy()[rows])

    results = {name: evaluate_scores(scores[name].to_numpy()[own], is_machine[own]) for name in scores.columns[:-1]}
    row = {name: result["auroc"] for name, result in results.items()}
    row |= {f"{name} TPR": result["tpr_at_1pct_fpr"] for name, result in results.items()}
    known = (sample(scores.unseen.to_numpy() & rows) for rows in (~is_machine, is_machine))
    judge = Judge.of(Calibration.fit({"detectors": "ensemble"}, ["en"], 0.01, *known), 0.01)
    flagged = scores.ensemble.to_numpy() > judge.thresholds.at(words)
    false, true = (flagged[own & rows].mean() for rows in (~is_machine, is_machine))
    kept = (scores.cascade.to_numpy() > judge.thresholds.at(words))[own & is_machine & flagged].mean()
    raw = np.array([share * true + (1 - share) * false for share in SHARES])
    corrected = [ShareEstimator(judge).share(int(rate * 1e6), 10**6, 10**6)["estimate"] for rate in raw]
    errors = {"share error": np.abs(np.subtract(corrected, SHARES)).mean(), "raw error": np.abs(raw - SHARES).mean()}
    return row | {"humans flagged": false, "machines flagged": true, "kept by the cascade": kept} | errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    work = parser.parse_args().work.resolve()
    options = ENSEMBLE | {"members": ENSEMBLE["members"] + ",binoculars"}
    data = TrainingData.of(FitConfig(inputs=work / "fitted.parquet", output=work / "ensemble", **options), Reporter())
    data = replace(data, tiers={tier: tuple(sorted({*names} - {"binoculars"})) for tier, names in data.tiers.items()})
    examples = data.examples
    generator = examples.id.map(pd.read_parquet(work / "fitted.parquet").groupby("id").generator.first())
    rows = {}
    for source in sorted(examples.source.unique()):
        own = examples.source == source
        usual = generator[own & examples.is_machine].value_counts().loc[lambda counts: counts > 30].index
        scores = scores_without(data, (own | generator.isin(usual)).to_numpy())
        tested = ~generator[: len(scores)].str.contains("gpt2").to_numpy(bool)
        rows[source] = row_for(scores[tested], examples[: len(scores)][tested], source)
    table = pd.DataFrame(rows)
    print("A member's row is its AUROC; TPR is at 1% FPR.")
    print(table.assign(mean=table.mean(axis=1)).round(3).to_string())


if __name__ == "__main__":
    main()
