"""The options of the commands. Each field is a command-line option, a configuration key and a keyword argument."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from detectors.errors import InputError
from detectors.options import Names, Options, option
from detectors.settings import DEFAULTS, EngineSettings, Settings, check_endpoint

_DATA, _RAY, _GENERATION, _EXPERIMENT = "Input and output", "Ray", "Generation", "Experiment"
EXPERIMENTS = (
    "main",
    "distributions",
    "decoding",
    "revision",
    "cross-model",
    "scale",
    "perturbations",
    "length",
    "supervised",
    "api",
)
_FIT, _REPORT = "Ensemble", "Summary and report"
RECIPE_MEMBERS = {
    "stack": ("fast_detectgpt", "tokens", "sequence", "hidden:4", "ngrams"),
    "alta": (
        "encoder:albert/albert-base-v2",
        "encoder:google/electra-small-discriminator",
        "encoder:FacebookAI/roberta-base",
        "encoder:xlnet/xlnet-base-cased",
    ),
}


@dataclass(frozen=True, kw_only=True)
class Resources(Options):
    address: str | None = option(None, "Join this Ray cluster. Default: RAY_ADDRESS, or a private Ray.", _RAY)
    cpus: int | None = option(None, "CPUs to use. Default: all.", _RAY, low=1)
    gpus: int | None = option(None, "GPUs to use. Default: all.", _RAY, low=0)
    filler_actors: int | None = option(None, "Actors in a filler pool. Default: by cost.", _RAY, low=1)
    scorer_actors: int | None = option(None, "Actors in a scorer pool. Default: by cost.", _RAY, low=1)
    threads: int | None = option(None, "Threads of one actor. Default: up to 4.", _RAY, low=1)
    gpus_per_actor: float | None = option(None, "Share of a GPU for each actor.", _RAY, low=0.01, high=1)
    unit_rows: int | None = option(None, "Rows in a work unit. Default: by cost.", _RAY, low=1)


@dataclass(frozen=True, kw_only=True)
class Corpus(Options):
    inputs: tuple[str, ...] = ()
    output: str = option("", "Where to write.", _DATA)
    text_column: str = option("text", "Column of texts.", _DATA)
    id_column: str | None = option(None, "Column of ids. Default: id, or else file and row.", _DATA)
    label_column: str | None = option(None, "Column of labels. Default: label, if there is one.", _DATA)
    machine_label: Names = option((), "The label values that mean machine, unless they say 'machine'.", _DATA)
    keep: Names = option((), "Input columns to carry through.", _DATA)
    delimiter: str | None = option(None, "Of CSV files. Default: the one of , ; | and tab that the header uses.", _DATA)
    encoding: str | None = option(None, "Of CSV, JSON Lines and text files. Default: utf-8.", _DATA)
    overwrite: bool = option(False, "Replace what an earlier run wrote to the output.", _DATA)

    def __post_init__(self) -> None:
        super().__post_init__()
        paths = [self.inputs] if isinstance(self.inputs, str | os.PathLike) else self.inputs
        self._set("inputs", tuple(map(os.fspath, paths)))
        if not self.inputs or not all(self.inputs):
            raise InputError("No input is given: name files, folders or patterns.")
        if not self.output:
            raise InputError("--output is required.")
        self._set("delimiter", "\t" if self.delimiter in ("tab", "\\t") else self.delimiter)
        if self.delimiter and (len(self.delimiter) > 1 or self.delimiter in '"\r\n'):
            raise InputError(f"--delimiter must be one character, or the word tab; got {self.delimiter!r}.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise InputError(f"--encoding {self.encoding} is unknown. Try cp1252 or utf-16.") from error

    def local_output(self) -> Path:
        if "://" in self.output:
            raise InputError(f"--output {self.output}: this command writes to a local path only.")
        return Path(self.output).expanduser()

    def columns(self) -> list[Any]:
        """How the input is read."""
        return [self.text_column, self.id_column, self.label_column, self.machine_label, self.delimiter, self.encoding]

    @classmethod
    def of(cls, first: Any, output: Any, options: Mapping[str, Any]) -> Self:
        """For the Python functions, which take a configuration or else inputs, output and options."""
        given = dict(options) | ({} if output is None else {"output": output})
        if isinstance(first, cls):
            return cls(**shared_options(first, cls) | given)
        return cls(**given | ({} if first is None else {"inputs": first}))


@dataclass(frozen=True, kw_only=True)
class Reporting(Options):
    group_by: Names = option((), "Columns by which to slice the summary. URLs are grouped by site.", _REPORT)
    assumed_tpr: float | None = option(
        None, "The share of machine text that is caught. Default: as in the calibration.", _REPORT, low=0.05, high=1
    )
    no_text: bool = option(False, "Leave the text of documents out of report.html.", _REPORT)


@dataclass(frozen=True, kw_only=True)
class JobConfig(Resources, Reporting, Settings, Corpus):
    """The options of `scan` and `audit`."""

    max_share: float | None = option(
        None, "Alert if the share of machine text is surely above this, as 0.05.", _REPORT, low=0, high=1
    )
    dry_run: bool = option(False, "Print the plan and a forecast from a small sample; write nothing.", _DATA)


@dataclass(frozen=True, kw_only=True)
class Rejudging(Options):
    calibration: str | None = option(None, "Judge by this folder from `calibrate`. Default: the scan's.", "Verdicts")
    fpr: float | None = option(
        None, "Judge at this false-positive rate. Default: the scan's.", "Verdicts", low=1e-6, high=0.5
    )


@dataclass(frozen=True, kw_only=True)
class ReportConfig(Reporting, Rejudging):
    """The options of `report`."""


@dataclass(frozen=True, kw_only=True)
class FilterConfig(Rejudging):
    """The options of `filter`."""

    output: str = option("", "A new or empty folder.", _DATA)
    only_flagged: bool = option(False, "Keep the flagged documents, and drop the rest.", _DATA)
    drop_unknown: bool = option(False, "Also drop the documents without a verdict.", _DATA)


@dataclass(frozen=True, kw_only=True)
class Generation(Options):
    pairs: int | None = option(None, "Use the first N suitable texts. Default: all.", _GENERATION, low=1)
    temperature: float = option(1.0, "Temperature of the source model.", _GENERATION, low=0.01)
    top_k: int = option(
        50, "Sample from the k likeliest tokens, as the published code does; 0 for all.", _GENERATION, low=0
    )
    top_p: float = option(1.0, "Sample from this much probability mass.", _GENERATION, low=0.01, high=1)
    revise: float = option(
        0.0, "Share of the machine text that the filler rewrites, as 0.24.", _GENERATION, low=0, high=0.8
    )
    prompt_tokens: int = option(30, "Tokens of the human text that prompt the model.", _GENERATION, low=1)
    prompt_column: str | None = option(None, "Prompt with this column, such as a question.", _GENERATION)
    tokens: int = option(200, "Length of a machine text before trimming.", _GENERATION, low=2)
    min_words: int = option(50, "Skip human texts with fewer words.", _GENERATION, low=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokens <= self.prompt_tokens and not self.prompt_column:
            raise InputError(f"--tokens ({self.tokens}) must exceed --prompt-tokens ({self.prompt_tokens}).")


@dataclass(frozen=True, kw_only=True)
class GenerateConfig(Resources, EngineSettings, Generation, Corpus):
    """The options of `generate`."""

    source: str = option(DEFAULTS["scorer"][0], "The causal LM that writes.", _GENERATION)
    chat: bool = option(False, "Send --prompt-column as a user's message, and let the answer end.", _GENERATION)
    filler: str = option(DEFAULTS["filler"], "The T5 model that revises.", _GENERATION)
    endpoint: str | None = option(None, "Base URL of an OpenAI-compatible server that serves the source.", _GENERATION)
    api_key_env: str = option(Settings.api_key_env, "Environment variable that holds the endpoint's key.", _GENERATION)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.chat and (self.endpoint or not self.prompt_column):
            raise InputError("--chat needs the messages in a --prompt-column, and a local model, not an --endpoint.")
        if self.endpoint:
            check_endpoint(self.endpoint, self.api_key_env)


@dataclass(frozen=True, kw_only=True)
class ExperimentConfig(Resources, Settings, Generation, Corpus):
    """The options of `experiment`. Each input is one data set."""

    name: str = ""
    source: Names = option((), "The models that write, each also its own scorer. Default: --scorer.", _EXPERIMENT)
    fillers: Names = option((), "For scale: the fillers to compare. Default: random and --filler.", _EXPERIMENT)
    as_is: bool = option(False, "The inputs already hold labelled machine text: generate none.", _EXPERIMENT)

    def __post_init__(self) -> None:
        if self.name not in EXPERIMENTS:
            raise InputError(f"Unknown experiment {self.name!r}. The experiments are: {', '.join(EXPERIMENTS)}.")
        self._set("scorer", self.scorer or self.source)
        self._set("perturbations", 100 if self.perturbations is None else self.perturbations)
        if not self.detectors:
            everything = "detectgpt,log_prob,rank,log_rank,entropy,lrr,npr,fast_detectgpt"
            self._set("detectors", "detectgpt,log_prob" if self.endpoint else everything)
        super().__post_init__()
        resolved = Settings(**shared_options(self, Settings)).resolved()
        for name in ("scorer", "filler"):
            self._set(name, getattr(resolved, name))
        self._set("source", self.source or self.scorer)


@dataclass(frozen=True, kw_only=True)
class Cached(Corpus):
    cache: str | None = option(None, "Folder of what the models computed. Default: beside the output.", _DATA)

    def cache_folder(self, suffix: str) -> Path:
        folder = self.local_output().resolve()
        return Path(self.cache).expanduser() if self.cache else folder.with_name(f"{folder.name}-{suffix}")


@dataclass(frozen=True, kw_only=True)
class FitConfig(Resources, Settings, Cached):
    """The options of `fit`."""

    recipe: str = option("stack", "stack, or alta for the ALTA 2023 recipe.", _FIT, choices=tuple(RECIPE_MEMBERS))
    members: Names = option(
        (),
        "Any of: a detector, discrepancy, tokens, sequence, coldness, preference, ngrams, hidden:LAYER, encoder:MODEL. "
        "Default: by recipe.",
        _FIT,
    )
    pair_column: str | None = option(None, "Rows with one value here stay in one fold. Default: pair_id.", _FIT)
    source_column: str | None = option(None, "Names data sets, which then weigh alike. Default: source.", _FIT)
    style_column: str | None = option(None, "A member named X@STYLE learns these machine texts. Default: style.", _FIT)
    probe_passages: int = option(0, "Passages that the probe tier is fitted on; 0 for all.", _FIT, low=0)
    dear_passages: int = option(8000, "Passages that the dearest members are fitted on; 0 for all.", _FIT, low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("members", self.members or RECIPE_MEMBERS[self.recipe])
        if len(self.scorer) > 1:
            raise InputError("An ensemble has one --scorer.")


@dataclass(frozen=True, kw_only=True)
class CalibrateConfig(Resources, Settings, Cached):
    """The options of `calibrate`."""


def shared_options(config: Options, kind: type[Options]) -> dict[str, Any]:
    """The values of `config` that `kind` also has."""
    return {spec.name: getattr(config, spec.name) for spec in fields(kind) if hasattr(config, spec.name)}


def read_config_file(path: Path, kind: type[Options]) -> dict[str, Any]:
    """The options in a YAML file, as checked values. Keys may be written with - or _."""
    import yaml
    from pydantic import TypeAdapter, ValidationError

    try:
        loaded = yaml.safe_load(path.read_bytes()) or {}
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"--config {path} could not be read: {' '.join(str(error).split())}") from error
    if not isinstance(loaded, dict):
        raise InputError(f"--config {path} must hold `key: value` lines.")
    types: dict[str, Any] = {spec.name: spec.type for spec in fields(kind)}
    values = {}
    for key, value in loaded.items():
        name = str(key).lower().replace("-", "_")
        if name not in types:
            raise InputError(f"--config {path}: unknown key {key!r}.")
        if value is None:
            continue
        if types[name] == Names:
            values[name] = [str(item) for item in value] if isinstance(value, list) else str(value)
            continue
        try:
            values[name] = TypeAdapter(types[name]).validate_python(value)
        except ValidationError as error:
            raise InputError(f"--config {path}: {key}: {error.errors()[0]['msg']}; got {value!r}.") from error
    return values
