"""`fit`: trains a stacking ensemble."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from detectors.ensemble.fitted import DESCRIPTION, FORMAT_VERSION, FittedEnsemble
from detectors.ensemble.members import Matrix, Member, one_a_column
from detectors.ensemble.training import LEAST_PAIRS, RECIPES, Examples, Fit, fit_stack, tiers_of
from detectors.errors import InputError
from detectors.languages import common_languages, load_identifier
from detectors.measurement import Measurement
from detectors.passages import PASSAGE_WORDS
from detectors.request import Request
from detectors.settings import ENSEMBLE_TOLERANCE, Settings
from detectors.stages.mend import is_mended
from jobs.config import FitConfig, JobConfig, Resources, shared_options
from jobs.execution import as_curvescan_errors
from jobs.fit_features import FeatureCache, read_examples
from jobs.loss_plot import loss_plot
from jobs.output import write_json
from jobs.reporter import Reporter
from rayutils.storage import Location

_MODEL_OPTIONS = ("reference", "filler", "classifier")
LANGUAGE_SAMPLE = 500


def fit(
    inputs: FitConfig | str | Path | Sequence[str | Path] | None = None,
    output: str | Path | None = None,
    *,
    reporter: Reporter | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the ensemble to a folder. Returns the results of each member, and of the whole, on the test passages."""
    config, reporter = FitConfig.of(inputs, output, options), reporter or Reporter()
    folder = config.local_output().resolve()
    if folder.is_file() or ((folder / DESCRIPTION).exists() and not config.overwrite):
        raise InputError(f"{config.output} exists. Name a new folder, or pass --overwrite to replace an ensemble.")
    data = TrainingData.of(config, reporter)
    reporter.note(f"Fitting on {len(data.examples):,} passages")
    fitted = data.fit()

    rows = fitted.rows | {"unusable": data.unusable}
    result = {"format_version": FORMAT_VERSION, "recipe": config.recipe, "rows": rows, "test": fitted.results}
    for name, content in (data.ensemble(fitted).files() | {"loss.png": loss_plot(fitted.curves)}).items():
        Location.of(folder / name).write_bytes(content)
    write_json(folder / "fit.json", result)
    return result


@dataclass(frozen=True)
class TrainingData:
    config: FitConfig
    measurement: Measurement
    tiers: dict[str, tuple[str, ...]]
    examples: pd.DataFrame
    matrices: dict[str, Matrix]  # by what members are measured as; those of dear members hold the first examples only
    revisions: dict[str, str]
    languages: list[str]
    unusable: int

    @classmethod
    def of(cls, config: FitConfig, reporter: Reporter) -> "TrainingData":
        """Members and labels are checked first, since the features may take hours."""
        job = _feature_job(config)
        (measurement,) = Request.of(job).measurements
        for member in measurement.members:
            if RECIPES[config.recipe].only_linear and not member.takes_a_linear_head:
                raise InputError(
                    f"{member.name} needs a network, and the heads of --recipe {config.recipe} are linear."
                )
        with as_curvescan_errors():
            examples, unusable = read_examples(config, _passage_words(config), Path(job.output))
        for name, rows in _of_style(measurement.members, examples).items():
            if (count := examples.pair[rows].nunique()) < LEAST_PAIRS:
                raise InputError(
                    f"{name} needs {LEAST_PAIRS} machine texts, in different pairs, whose column 'style' (or "
                    f"--style-column) has that value; there are {count}."
                )
        languages = common_languages(list(map(load_identifier(), examples.text[:LANGUAGE_SAMPLE])))
        cache = FeatureCache(job, examples.text.tolist(), is_mended(_passage_words(config), languages), reporter)
        tiers = tiers_of(measurement.members)
        vectors: dict[str, pa.ChunkedArray] = {}
        usable = np.ones(len(examples), bool)
        for tier, names in tiers.items():
            most = {"screen": 0, "probe": config.probe_passages}.get(tier, config.dear_passages)
            count = min(most or len(examples), len(examples))
            vectors |= cache.vectors([member for member in measurement.members if member.name in names], count)
        for column in vectors.values():
            usable[: len(column)] &= np.array(column.is_valid(), bool)
        readers = one_a_column(measurement.members)
        matrices = {
            name: readers[name].matrix(column.filter(usable[: len(column)]).combine_chunks())
            for name, column in vectors.items()
        }
        unusable += int((~usable).sum())
        examples = examples[usable].reset_index(drop=True)
        return cls(config, measurement, tiers, examples, matrices, cache.revisions, languages, unusable)

    def fit(self, chosen: np.ndarray | None = None) -> Fit:
        """On all examples, or on those of a mask."""
        chosen = np.ones(len(self.examples), bool) if chosen is None else chosen
        kept = self.examples[chosen]
        groups, sources = (pd.factorize(kept[name])[0] for name in ("pair", "source"))
        styles = _of_style(self.measurement.members, kept)
        lengths = kept.text.str.len().to_numpy() if _passage_words(self.config) else None
        examples = Examples(kept.is_machine.to_numpy(), groups, sources, styles, lengths)
        rows = {name: matrix[chosen[: matrix.shape[0]]] for name, matrix in self.matrices.items()}
        matrices = {member.name: rows[member.measured_as] for member in self.measurement.members}
        context = [member.name for member in self.measurement.members if member.is_context]
        return fit_stack(self.tiers, matrices, examples, RECIPES[self.config.recipe], self.config.seed, context)

    def ensemble(self, fitted: Fit) -> FittedEnsemble:
        on_the_hub = {name: self.revisions[name] for name in self.measurement.local_models if not Path(name).is_dir()}
        settings = self.measurement.used_settings()
        return FittedEnsemble(fitted.stack, settings, on_the_hub, _passage_words(self.config), self.languages)


def _of_style(members: Sequence[Member], examples: pd.DataFrame) -> dict[str, np.ndarray]:
    """The machine examples of each member that names a style."""
    styles = examples["style"].where(examples.is_machine)
    return {member.name: (styles == member.style).to_numpy() for member in members if member.style}


def _passage_words(config: FitConfig) -> int:
    return PASSAGE_WORDS if config.recipe != "alta" else 0  # that recipe has no preprocessing


def _feature_job(config: FitConfig) -> JobConfig:
    cache = config.cache_folder("features")
    options = shared_options(config, Settings) | shared_options(config, Resources)
    # Model folders by their full paths, so that the ensemble works from any directory.
    members = [f"encoder:{_located(name[8:])}" if name.startswith("encoder:") else name for name in config.members]
    options |= {name: _located(options[name]) for name in _MODEL_OPTIONS if options[name]}
    options |= {"scorer": tuple(map(_located, config.scorer)), "tolerance": config.tolerance or ENSEMBLE_TOLERANCE}
    options |= {"vectors": members, "inputs": config.inputs, "output": cache}
    return JobConfig(**options)


def _located(model: str) -> str:
    path = Path(model).expanduser()
    return str(path.resolve()) if path.is_dir() else model
