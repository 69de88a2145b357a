"""`calibrate`: scores known human text, and machine text if there is any, and stores what thresholds come from."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.calibration import DEFAULT_FPR, FILE, LEAST_MACHINE_TEXTS, LEAST_WORDS, Calibration, Sample, texts_needed
from detectors.errors import InputError
from detectors.languages import common_languages
from detectors.request import Request
from detectors.share import ShareEstimator
from detectors.stages.judge import HUMAN, MACHINE, Judge
from jobs.config import CalibrateConfig, JobConfig, shared_options
from jobs.output import digest
from jobs.reporter import Reporter
from jobs.scanning import Scan
from rayutils.storage import Location


def calibrate(
    inputs: CalibrateConfig | str | Path | Sequence[str | Path] | None = None,
    output: str | Path | None = None,
    *,
    reporter: Reporter | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Without a label column, every text is taken to be human. Returns the thresholds at `fpr`, and their basis."""
    config = CalibrateConfig.of(inputs, output, options)
    path, fpr = config.local_output() / FILE, config.fpr or DEFAULT_FPR
    if config.local_output().is_file() or (path.exists() and not config.overwrite):
        raise InputError(f"{config.output} exists. Name a new folder, or pass --overwrite to replace a calibration.")
    job = replace(JobConfig(**shared_options(config, JobConfig)), calibration=None, fpr=None, overwrite=False)
    request = Request.of(job)
    corpus = [str(Location.of(name)) for name in job.inputs], job.columns()
    key = digest(corpus, request.settings.fingerprint(), request.cascade and request.cascade.ensemble.digest)
    with Scan.opened(
        replace(job, output=str(config.cache_folder("scores") / key)), reporter or Reporter(), judged=False
    ) as scan:
        _check_count(scan.state.input_rows, fpr, "rows")
        scan.run()
        for name, reason in scan.state.failed_files.items():
            raise InputError(f"Cannot read {name}: {reason}")
        score = scan.request.calibrated_score(scan.checkpoints)
        column = f"score_{score['detectors']}"
        table = scan.folder.read_scores(
            ["status", "n_words", "detected_language", column, *["label"] * bool(scan.layout.label)]
        )

    usable = table.filter(
        (pc.field("status") == "ok") & (pc.field("n_words") >= LEAST_WORDS) & pc.field(column).is_valid()
    )
    humans, machines = (
        usable.filter(pc.field("label") == label) if scan.layout.label else usable[: len(usable) * (label == HUMAN)]
        for label in (HUMAN, MACHINE)
    )
    languages = common_languages(humans["detected_language"].to_pylist())
    human, machine = (_sample(each, column, languages) for each in (humans, machines))
    _check_count(len(human), fpr, f"scored human texts of {LEAST_WORDS} words or more in its main languages")
    if len(machine) < LEAST_MACHINE_TEXTS:
        machine = _machine_texts_of(request.built_in_calibration(), languages)
    calibration = Calibration.fit(score, languages, fpr, human, machine)
    Location.of(path).write_bytes(calibration.to_bytes())

    judge = Judge.of(calibration, fpr)
    edges = [LEAST_WORDS, *np.ceil(judge.thresholds.edges).astype(int).tolist()]
    return {
        "score": column,
        "fpr": fpr,
        "languages": languages,
        "human_texts": len(human),
        "machine_texts": len(machine),
        "thresholds": dict(zip(edges, judge.thresholds.values.tolist(), strict=True)),
        "tpr": ShareEstimator(judge).tpr if len(machine) else None,
    }


def _check_count(count: int, fpr: float, what: str) -> None:
    if count < texts_needed(fpr):
        raise InputError(
            f"Too few texts: holding --fpr {fpr:g} takes at least {texts_needed(fpr):,} human texts, and the input has "
            f"{count:,} {what}."
        )


def _sample(table: pa.Table, column: str, languages: list[str]) -> Sample:
    """In order of score, which says nothing of the texts."""
    kept = table.filter(pc.is_in(table["detected_language"], pa.array(languages, pa.string()))).sort_by(column)
    return Sample(kept["n_words"].to_numpy(), kept[column].to_numpy().round(6))


def _machine_texts_of(built_in: Calibration | None, languages: list[str]) -> Sample:
    """The built-in ensemble's own machine texts serve where the user has none."""
    return (
        built_in.machine
        if built_in and {*languages} <= {*built_in.languages}
        else Sample(np.zeros(0, int), np.zeros(0))
    )
