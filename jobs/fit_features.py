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
    """`text`, `is_machine`, `pair`, `source` and `id` of each example, and the count of rows that gave none.

    Sources and classes take turns, so that the first examples are a balanced sample.
    """
    listing = list_corpus(config, exclude=cache)
    named = {"pair": (config.pair_column, "pair_id"), "source": (config.source_column, "source")}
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
        pair, source = (row.get(columns.get(key, "")) for key in named)
        own = {"is_machine": is_machine, "pair": f"={pair}" if pair not in (None, "") else f"row {number}"}
        records += [own | {"source": str(source), "id": str(row["id"]), "text": each} for each in texts]
        unusable += not texts
    examples = pd.DataFrame(records, columns=["text", "is_machine", "pair", "source", "id"]).astype(
        {"is_machine": bool}
    )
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

    def vectors(self, members: Sequence[Member], count: int) -> dict[str, pa.ChunkedArray]:
        """Of one tier, for the first `count` texts. Members that no earlier scan holds are measured together."""
        texts = self._as_read([member.name for member in members])
        home = Path(self.job.output) / digest(texts)
        scans = home / digest(self.job.fingerprint() | {"vectors": None})
        states = [OutputFolder(path.parent).read_state() for path in sorted(scans.glob("*/state.json"))]
        earlier = {tuple(state.settings["vectors"]): len(state.files) for state in states if state}
        holders = {member: next((names for names in earlier if member.name in names), None) for member in members}
        fresh = tuple(sorted(member.name for member in members if holders[member] is None))
        vectors: dict[str, pa.ChunkedArray] = {}
        for names in dict.fromkeys(holder or fresh for holder in holders.values()):
            files = _example_files(home, texts, max(-(-count // FILE_EXAMPLES), earlier.get(names, 0)))
            paired = self.job.reference if any(need.reference for need in self._measurement(names).needs) else None
            classifier = self.job.classifier if "classifier" in names else None
            job = replace(self.job, inputs=files, vectors=names, reference=paired, classifier=classifier)
            folder = scans / digest(names)
            self.revisions |= scan(job, folder, reporter=self.reporter)["model_revisions"]
            own = [member for member in members if (holders[member] or fresh) == names]
            table = OutputFolder(folder).read_scores(["id", *(member.column for member in own)])
            vectors |= {member.name: table.sort_by("id")[member.column][:count] for member in own}
        return vectors

    def _measurement(self, names: Sequence[str]) -> Measurement:
        return Measurement.of(replace(self.job, vectors=tuple(names)).resolved())

    def _as_read(self, names: Sequence[str]) -> Sequence[str]:
        """The texts as a tier of these members gets them in a scan."""
        if not (self.mended and (models := self._measurement(names).local_models)):
            return self.texts
        return Mend(Checkpoint.find(models[0])).load()(pa.table({TEXT: self.texts}))[TEXT].to_pylist()


def _example_files(folder: Path, texts: Sequence[str], count: int) -> tuple[str, ...]:
    paths = [folder / f"examples-{number:05}.parquet" for number in range(count)]
    for number, path in enumerate(paths):
        if not path.exists():
            ids = range(len(texts))[number * FILE_EXAMPLES :][:FILE_EXAMPLES]
            with Location.of(path).written() as file:
                pq.write_table(pa.table({"id": ids, "text": texts[ids.start : ids.stop]}), file)
    return tuple(map(str, paths))
