"""`fit`: trains a stacking ensemble. Its features come from an ordinary scan, which is also their cache."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from detectors.ensemble.fitted import DESCRIPTION, FORMAT_VERSION, FittedEnsemble
from detectors.ensemble.training import RECIPES, check_enough, fit_stack
from detectors.errors import InputError
from detectors.request import Request
from jobs.columns import find, lay_out
from jobs.config import FitConfig, JobConfig, shared_options
from jobs.execution import as_curvescan_errors
from jobs.labels import MACHINE
from jobs.loss_plot import loss_plot
from jobs.output import OutputFolder, digest, write_json
from jobs.reporter import Reporter
from jobs.scanning import scan
from jobs.summary import read_scores
from rayutils.atomic import written_atomically
from rayutils.files import list_inputs
from rayutils.units import Unit, cut, sources_of

_MODEL_OPTIONS = ("reference", "filler", "classifier")


def fit(
    inputs: FitConfig | str | Path | Sequence[str | Path] | None = None,
    output: str | Path | None = None,
    *,
    reporter: Reporter | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the ensemble to a folder. Returns the results of each member, and of the whole, on the test rows."""
    config, reporter = FitConfig.of(inputs, output, options), reporter or Reporter()
    folder = Path(config.output).expanduser().resolve()
    if folder.is_file() or ((folder / DESCRIPTION).exists() and not config.overwrite):
        raise InputError(f"{config.output} exists. Name a new folder, or pass --overwrite to replace an ensemble.")
    cache = Path(config.cache).expanduser() if config.cache else folder.with_name(f"{folder.name}-features")
    job = _feature_job(config, cache)
    request = Request.of(job)
    # All but the members decides the cache; so does the model whose tokenizer cuts the windows.
    corpus = [str(Path(name).absolute()) for name in config.inputs], job.columns(), job.keep
    family = cache / digest(corpus, request.join.length.model, job.fingerprint() | {"features": None})
    table, revisions = _features(job, family, reporter)

    present = [table[column].is_valid() for column in ("label", *(member.column for member in request.members))]
    usable = table.filter(np.all([np.array(each, bool) for each in present], axis=0))
    is_machine, groups = _classes_and_groups(usable, job.keep)
    check_enough(is_machine, groups)
    matrices = {member.name: member.matrix(usable[member.column].combine_chunks()) for member in request.members}
    reporter.note(f"Fitting on {len(usable):,} rows")
    fitted = fit_stack(matrices, is_machine, groups, RECIPES[config.recipe], config.seed)

    rows = fitted.rows | {"unusable": len(table) - len(usable)}
    result = {"format_version": FORMAT_VERSION, "recipe": config.recipe, "rows": rows, "test": fitted.results}
    on_the_hub = {name: revision for name, revision in revisions.items() if not Path(name).is_dir()}
    files = FittedEnsemble(fitted.stack, request.feature_settings(), on_the_hub).files()
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in (files | {"loss.png": loss_plot(fitted.curves)}).items():
        with written_atomically(folder / name) as file:
            file.write(content)
    write_json(folder / "fit.json", result)
    return result


def _feature_job(config: FitConfig, cache: Path) -> JobConfig:
    """The scan that gives the features. The labels are checked first, since it may take hours."""
    with as_curvescan_errors():
        listing = list_inputs(config.inputs, exclude=cache)
    paired = any(find(file, "pair_id") for file in listing.files)
    keep = [config.pair_column or "pair_id"] if config.pair_column or paired else []
    options: dict[str, Any] = shared_options(config, JobConfig) | {"keep": keep, "overwrite": False, "output": cache}
    # Model folders by their full paths, so that the ensemble works from any directory.
    members = [f"encoder:{_located(name[8:])}" if name.startswith("encoder:") else name for name in config.members]
    options |= {name: _located(options[name]) for name in _MODEL_OPTIONS if options[name]}
    options |= {"scorer": _located(config.scorer[0]), "normalise": config.recipe != "alta"}
    options |= {"features": members, "detectors": (), "inputs": [file.path for file in listing.files] or config.inputs}
    job = JobConfig(**options)

    layout, listing = lay_out(listing, job)
    for path, reason in listing.unreadable.items():
        raise InputError(f"Cannot read {path}: {reason}")
    if not layout.label:
        raise InputError("A fit needs labels, and the input has no column 'label'. Name one with --label-column.")
    units = cut([Unit(file, 0, file.rows) for file in listing.files if file.rows], 0, unit_rows=10_000)
    tables = (table for source in sources_of(units, layout.columns, layout.shape) for table in source.read())
    light = [table.select(layout.schema.names) for table in tables if not isinstance(table, str)]
    labelled = pa.concat_tables([layout.schema.empty_table(), *light]).filter(pc.field("label").is_valid())
    check_enough(*_classes_and_groups(labelled, layout.kept))
    return replace(job, keep=layout.kept)


def _features(job: JobConfig, family: Path, reporter: Reporter) -> tuple[pa.Table, dict[str, str]]:
    """A finished scan that holds these members among others serves too, so that dropping one costs nothing."""
    for summary in sorted(family.glob("*/summary.json")):
        state = OutputFolder(summary.parent).read_state()
        if state and {*job.features} <= {*state.settings["features"]}:
            job = replace(job, features=tuple(state.settings["features"]))
            break
    folder = family / digest(sorted(job.features))
    revisions = scan(job, folder, reporter=reporter)["model_revisions"]
    order = [("source_file", "ascending"), ("source_row", "ascending")]
    return read_scores(OutputFolder(folder)).to_table().sort_by(order), revisions


def _classes_and_groups(table: pa.Table, pair_column: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """A row without a pair is a group of its own."""
    pairs = table[pair_column[0]].cast(pa.large_string()).to_pylist() if pair_column else [None] * len(table)
    numbers: dict[str | int, int] = {}
    groups = [numbers.setdefault(pair or row, len(numbers)) for row, pair in enumerate(pairs)]
    return np.array(pc.equal(table["label"], MACHINE), bool), np.array(groups, int)


def _located(model: str) -> str:
    path = Path(model).expanduser()
    return str(path.resolve()) if path.is_dir() else model
