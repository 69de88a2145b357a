"""The examples of a fit and their features. Features come from ordinary scans, which are also their cache."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from detectors.ensemble.examples import examples_of
from detectors.ensemble.members import Member
from detectors.ensemble.training import check_enough
from detectors.errors import InputError
from detectors.hub import Checkpoint
from detectors.measurement import Measurement
from detectors.stages.base import TEXT
from detectors.stages.judge import MACHINE
from detectors.stages.mend import Mend
from detectors.stages.split import decode
from jobs.columns import find, lay_out, list_corpus, read_all
from jobs.config import FitConfig, JobConfig
from jobs.output import OutputFolder, digest
from jobs.reporter import Reporter
from jobs.scanning import scan
from rayutils.storage import Location

FILE_EXAMPLES = 1000


def read_examples(config: FitConfig, words: int, cache: Path) -> tuple[pd.DataFrame, int]:
    """`text`, `is_machine`, `pair`, `source`, `style` and `id` of each example, and the count of rows that gave none.

    Sources and classes take turns, so that the first examples are a balanced sample.
    """
    listing = list_corpus(config, exclude=cache)
    named = {
        "pair": (config.pair_column, "pair_id"),
        "source": (config.source_column, "source"),
        "style": (config.style_column, "style"),
    }
    columns = {
        key: given or usual
        for key, (given, usual) in named.items()
        if given or any(find(file, usual) for file in listing.files)
    }
    layout, listing = lay_out(listing, config, list(columns.values()))
    if not layout.label:
        raise InputError("A fit needs labels, and the input has no column 'label'. Name one with --label-column.")
    records: list[dict[str, Any]] = []
    unusable = 0
    for number, row in enumerate(row for table in read_all(layout, listing) for row in table.to_pylist()):
        (text, fault), is_machine = decode(row[TEXT]), row["label"] == MACHINE
        texts = (
            [] if fault or not row["label"] else examples_of(text, is_machine, words, config.seed) if words else [text]
        )
        pair, source, style = (row.get(columns.get(key, "")) for key in named)
        own = {"is_machine": is_machine, "pair": f"={pair}" if pair not in (None, "") else f"row {number}"}
        own |= {"source": str(source), "style": str(style or "").strip().lower(), "id": str(row["id"])}
        records += [own | {"text": each} for each in texts]
        unusable += not texts
    examples = pd.DataFrame(records, columns=["text", "is_machine", "pair", "source", "style", "id"])
    examples = examples.astype({"is_machine": bool})
    check_enough(examples.is_machine.to_numpy(), pd.factorize(examples.pair)[0])
    examples["source"] = examples.groupby("pair").source.transform("first")  # data sets may share a pair
    examples = examples.sample(frac=1, random_state=config.seed)
    turn = examples.groupby(["source", "is_machine"]).cumcount()
    return examples.iloc[np.argsort(turn, kind="stable")].reset_index(drop=True), unusable


class FeatureCache:
    def __init__(self, job: JobConfig, texts: Sequence[str], mended: bool, reporter: Reporter) -> None:
        """The job's output is the cache, and its inputs and vectors are replaced."""
        self.job, self.texts, self.mended, self.reporter = job, texts, mended, reporter
        self.revisions: dict[str, str] = {}
        self._mended_for: dict[str, list[str]] = {}  # by the model that reads them

    def vectors(self, members: Sequence[Member], count: int) -> dict[str, pa.ChunkedArray]:
        """Of one tier, by `measured_as`, for the first `count` texts. Those in no earlier scan share a new one."""
        wanted = sorted({member.measured_as for member in members})
        tier = _without_idle_classifier(self.job, wanted)
        texts = self._as_read(_measurement(tier, wanted))
        home = Path(tier.output) / digest(texts)
        scans = home / digest(tier.fingerprint() | {"vectors": None})
        states = [OutputFolder(path.parent).read_state() for path in sorted(scans.glob("*/state.json"))]
        earlier = {tuple(state.settings["vectors"]): len(state.files) for state in states if state}
        holders = {name: next((names for names in earlier if name in names), None) for name in wanted}
        fresh = tuple(name for name in wanted if holders[name] is None)
        vectors: dict[str, pa.ChunkedArray] = {}
        for names in dict.fromkeys(holder or fresh for holder in holders.values()):
            files = _example_files(home, texts, max(-(-count // FILE_EXAMPLES), earlier.get(names, 0)))
            measurement = _measurement(tier, names)
            paired = tier.reference if any(need.reference for need in measurement.needs) else None
            job = replace(_without_idle_classifier(tier, names), inputs=files, vectors=names, reference=paired)
            folder = scans / digest(names)
            self.revisions |= scan(job, folder, reporter=self.reporter)["model_revisions"]
            own = [
                each for each in measurement.members if each.name in wanted and (holders[each.name] or fresh) == names
            ]
            table = OutputFolder(folder).read_scores(["id", *(member.column for member in own)]).sort_by("id")
            vectors |= {member.name: table[member.column][:count] for member in own}
        return vectors

    def _as_read(self, measurement: Measurement) -> Sequence[str]:
        """The texts as a scan hands them to these members."""
        if not (self.mended and measurement.local_models):
            return self.texts
        reader = measurement.local_models[0]
        if reader not in self._mended_for:
            mend = Mend(Checkpoint.find(reader, self.revisions.get(reader))).load()
            self._mended_for[reader] = mend(pa.table({TEXT: self.texts}))[TEXT].to_pylist()
        return self._mended_for[reader]


def _measurement(job: JobConfig, names: Sequence[str]) -> Measurement:
    return Measurement.of(replace(job, vectors=tuple(names)).resolved())


def _without_idle_classifier(job: JobConfig, names: Sequence[str]) -> JobConfig:
    """So that adding a classifier to a fit keeps the other members' cached features."""
    return job if _measurement(job, names).classifiers else replace(job, classifier=None, classifier_label=None)


def _example_files(folder: Path, texts: Sequence[str], count: int) -> tuple[str, ...]:
    paths = [folder / f"examples-{number:05}.parquet" for number in range(count)]
    for number, path in enumerate(paths):
        if not path.exists():
            ids = range(len(texts))[number * FILE_EXAMPLES :][:FILE_EXAMPLES]
            with Location.of(path).written() as file:
                pq.write_table(pa.table({"id": ids, "text": texts[ids.start : ids.stop]}), file)
    return tuple(map(str, paths))
