"""Corpora and scans that experiments share. Each is stored under a digest of what made it, and made once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from detectors.errors import InputError
from detectors.hub import Checkpoint
from detectors.measurement import Measurement
from detectors.methods.base import evaluate
from detectors.needs import Floats, Need
from detectors.request import Request
from detectors.score_columns import scorer_suffixes
from detectors.settings import RANDOM_FILLER
from detectors.stages.base import ragged_to_matrix
from detectors.stages.judge import MACHINE
from jobs.columns import list_corpus
from jobs.config import Corpus, ExperimentConfig, GenerateConfig, Generation, JobConfig, shared_options
from jobs.execution import as_curvescan_errors
from jobs.generating import generate
from jobs.output import OutputFolder, digest
from jobs.reporter import Reporter
from jobs.scanning import scan


@dataclass(frozen=True)
class Case:
    dataset: str  # an input
    source: str

    def names(self) -> dict[str, str]:
        return {"dataset": Path(self.dataset).stem, "source": short(self.source)}


@dataclass(frozen=True)
class Scored:
    """The labelled rows of a stored scan, which may hold more rewrites than the `perturbations` asked for."""

    table: pa.Table
    measurement: Measurement
    perturbations: int

    @property
    def is_machine(self) -> np.ndarray:
        return np.array(self.table["label"].to_pylist()) == MACHINE

    def scores(self, column: str, perturbations: int | None = None) -> Floats:
        """A score column. One that rests on rewrites is worked out from the first so many of those stored."""
        detectors = next(each.detectors for each in self.measurement.join.scores if each.name == column)
        if not any(need.of_rewrites for need in detectors[0].needs()):
            return self.table[column].to_numpy()
        count = perturbations or self.perturbations
        return np.mean(
            [evaluate(one, [self._feature(need, count) for need in one.needs()]) for one in detectors], axis=0
        )

    def _feature(self, need: Need, count: int) -> Floats:
        name = f"{need.statistic}{scorer_suffixes(self.measurement.settings.scorer).get(need.model, '')}"
        if need.of_rewrites:
            return ragged_to_matrix(self.table[f"rewrite_{name}"].to_pylist())[:, :count]
        return self.table[f"score_{name}"].to_numpy() * (1 if need.statistic == "log_prob" else -1)


class Lab:
    def __init__(self, config: ExperimentConfig, reporter: Reporter) -> None:
        self.config, self.reporter, self.folder = config, reporter, config.local_output()
        with as_curvescan_errors():
            listings = {
                dataset: list_corpus(replace(config, inputs=(dataset,)), self.folder) for dataset in config.inputs
            }
        self._versions = {name: [(file.path, file.version) for file in each.files] for name, each in listings.items()}
        # A wrong name is found now, and not after an hour of the cases before it.
        zero_shot = [name for name in config.detectors if name != "classifier"]
        Request.of(replace(config, detectors=tuple(zero_shot), classifier=None))
        local = () if config.endpoint else (*config.scorer, *config.source)
        for name in {*local, *config.fillers, config.classifier} - {RANDOM_FILLER, None}:
            Checkpoint.find(str(name))

    def cases(self) -> Iterator[Case]:
        return (Case(dataset, source) for dataset in self.config.inputs for source in self.config.source)

    def scored(self, case: Case, generation: dict[str, Any] | None = None, **changes: Any) -> Scored:
        """The case's corpus, scored by its source unless `changes` say otherwise."""
        options: dict[str, Any] = (
            shared_options(self.config, JobConfig) | {"scorer": (case.source,), "classifier": None} | changes
        )
        detectors = {*options["detectors"]} - ({"classifier"} if not options["classifier"] else set())
        # The scores of originals are what `Scored` recomputes DetectGPT and NPR from.
        detectors |= {base for name, base in (("detectgpt", "log_prob"), ("npr", "log_rank")) if name in detectors}
        options |= {"detectors": sorted(detectors), "keep_rewrites": True, "inputs": case.dataset}
        if not self.config.as_is:
            columns = {
                name: getattr(Corpus, name) for name in ("text_column", "id_column", "label_column", "machine_label")
            }
            options |= columns | {"inputs": self._corpus(case, generation or {})}
        elif generation is not None:
            raise InputError(f"The {self.config.name} experiment varies the generation, so it cannot run --as-is.")

        config = JobConfig(**options)
        wanted = config.perturbations or 0
        key = digest(
            config.inputs, config.fingerprint() | {"perturbations": None}, config.columns(), self._local(config.scorer)
        )
        stem = f"{Path(config.inputs[0]).stem[:40]}-{key}-k"
        # Rewrite i does not depend on K, so a finished scan with more rewrites holds this one.
        finished = [
            int(path.parent.name.removeprefix(stem)) for path in self.folder.glob(f"scans/*-{key}-k*/summary.json")
        ]
        count = min((count for count in finished if count >= wanted), default=wanted)
        folder = self.folder / "scans" / f"{stem}{count}"
        scan(config, folder, perturbations=count, reporter=self.reporter)
        table = OutputFolder(folder).read_scores()
        if "label" not in table.column_names:
            raise InputError(f"{case.dataset} has no labels, which --as-is needs.")
        return Scored(table.filter(table["label"].is_valid()), Measurement.of(config.resolved()), wanted)

    def _corpus(self, case: Case, changes: dict[str, Any]) -> Path:
        options: dict[str, Any] = (
            shared_options(self.config, GenerateConfig) | {"inputs": case.dataset, "source": case.source} | changes
        )
        config = GenerateConfig(**options)
        recipe = shared_options(config, Generation) | {"seed": config.seed, "filler": config.revise and config.filler}
        key = digest(self._versions[case.dataset], case.source, recipe, config.columns(), self._local([case.source]))
        name = re.sub(r"[^A-Za-z0-9]+", "-", "-".join(case.names().values())).strip("-")
        path = self.folder / "corpora" / f"{name}-{key}.parquet"
        if not path.exists():
            self.reporter.note(f"Generating {path.name}")
            generate(config, path, reporter=self.reporter)
        return path

    @staticmethod
    def _local(models: Sequence[str]) -> list[str]:
        return [Checkpoint.find(name).revision for name in models if Path(name).is_dir()]


def short(model: str) -> str:
    return Path(model).name
