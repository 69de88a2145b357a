"""The commands. Each imports its machinery when it runs, which keeps `--help` quick."""

import atexit
import gc
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from detectors.errors import CurvescanError, InputError
from detectors.settings import DEFAULTS, Settings
from jobs.cli.options import with_options
from jobs.cli.submit import submit
from jobs.cli.tables import print_audit, print_forecast, print_line, print_passages, print_summary, print_table
from jobs.cli.terminal import Terminal
from jobs.config import (
    EXPERIMENTS,
    CalibrateConfig,
    ExperimentConfig,
    FilterConfig,
    FitConfig,
    GenerateConfig,
    JobConfig,
    ReportConfig,
)

FAILED, BAD_INPUT, ALERT = 1, 2, 3
_OF_VERDICTS = {"ensemble", "features", "vectors", "tiers", "calibration", "fpr", "max_passages"}

app = typer.Typer(
    help="Find machine-generated text in corpora.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="INPUT", help="Files, folders or patterns, here or in s3://.", show_default=False),
]
ScanFolder = Annotated[str, typer.Argument(metavar="DIR", help="The output folder of a scan or an audit.")]


@app.command()
@with_options(JobConfig, without={"max_share"})
def scan(inputs: Inputs = None, *, options: dict[str, Any]) -> None:
    """Score a corpus on Ray. A rerun skips what is already scored."""
    import jobs

    _run_job(jobs.scan, JobConfig.of(inputs or None, None, options))


@app.command()
@with_options(JobConfig)
def audit(inputs: Inputs = None, *, options: dict[str, Any]) -> None:
    """Scan what is new, compare it with earlier runs, and exit with 3 on an alert."""
    import jobs

    _run_job(jobs.audit, JobConfig.of(inputs or None, None, options), alerting=True)


def _run_job(job: Callable[..., dict[str, Any]], config: JobConfig, alerting: bool = False) -> None:
    from jobs import IncompleteScan

    try:
        result, failure = job(config, reporter=Terminal()), None
    except IncompleteScan as error:
        result, failure = error.summary, error
    if config.dry_run:
        return print_forecast(result)
    print_summary(result, config.output)
    if alerting:
        print_audit(result["audit"])
    if failure:
        Terminal().error(str(failure))
    raise typer.Exit(ALERT if alerting and result["audit"]["alerts"] else FAILED if failure else 0)


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to write.")] = Path("curvescan-demo"),
    scorer: Annotated[str, typer.Option(help="The model that writes and scores.")] = DEFAULTS["scorer"][0],
    filler: Annotated[str, typer.Option(help="The T5 model that rewrites.")] = DEFAULTS["filler"],
    pairs: Annotated[int, typer.Option(min=1, help="Pairs of human and machine text.")] = 20,
) -> None:
    """Build a small labelled corpus, and run the whole pipeline on it."""
    from jobs.demo import demo

    print_summary(demo(output, scorer, filler, pairs, Terminal()), output)


@app.command()
@with_options(Settings)
def score(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILE|-", help="Text files. Default: standard input.")
    ] = None,
    text: Annotated[list[str] | None, typer.Option(help="A text to score, in place of a file.")] = None,
    encoding: Annotated[str, typer.Option(help="Encoding of the files.")] = "utf-8-sig",
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object a text.")] = False,
    *,
    options: dict[str, Any],
) -> None:
    """Score one text or a few, in this process."""
    settings = Settings(**options)
    named = [(f"text {number}", given) for number, given in enumerate(text or (), start=1)]
    named += [(name, _read_text(name, encoding)) for name in files or ([] if text else ["-"])]
    from detectors import Scanner

    scanner = Scanner(settings)
    rows = scanner.score([given for _, given in named]).to_pylist()
    if as_json:
        for (name, _), row in zip(named, rows, strict=True):
            print(json.dumps({"source": name} | row))
        return
    for (name, given), row in zip(named, rows, strict=True):
        print_passages(name, given, row.get("spans") or [])
    shown = [field.name for field in scanner.schema if not field.type.num_fields]
    print_table(["", *(name for name, _ in named)], ([column, *(row[column] for row in rows)] for column in shown))
    if scanner.judge:
        print_line(
            f"At most {scanner.judge.fpr:.2%} of human texts should be flagged. A verdict is not proof about a person."
        )
    else:
        print_line("Higher scores mean machine. For verdicts, see `curvescan calibrate`.")


@app.command()
@with_options(ReportConfig)
def report(scan_folder: ScanFolder, *, options: dict[str, Any]) -> None:
    """Rebuild the summary and report.html from stored scores, at any false-positive rate. Loads no model."""
    import jobs

    print_summary(jobs.report(scan_folder, **options), scan_folder)


@app.command("filter")
@with_options(FilterConfig)
def filter_corpus(scan_folder: ScanFolder, *, options: dict[str, Any]) -> None:
    """Write a scanned corpus again, without its flagged documents or with only them. Loads no model."""
    import jobs

    counts = jobs.filter_corpus(scan_folder, **options)
    print_line("Of {rows:,} rows, {flagged:,} are flagged and {unknown:,} unknown.".format(**counts))
    print_line(f"Wrote {counts['written']:,} rows to {options['output']}")


@app.command()
@with_options(CalibrateConfig, without={"calibration", "vectors", "keep", "keep_rewrites"})
def calibrate(inputs: Inputs = None, *, options: dict[str, Any]) -> None:
    """Set thresholds at a false-positive rate, from human text. Machine text, if labelled, is optional."""
    import jobs

    config = CalibrateConfig.of(inputs or None, None, options)
    result = jobs.calibrate(config, reporter=Terminal())
    print_table(("from words", f"{result['score']} above"), result["thresholds"].items())
    print_line(
        f"For --fpr {result['fpr']:g}, from {result['human_texts']:,} human texts in {', '.join(result['languages'])}."
    )
    if result["tpr"] is not None:
        print_line(f"They catch {result['tpr']:.0%} of {result['machine_texts']:,} machine texts.")
    print_line(f"Use it with --calibration {config.output}")


app.command(no_args_is_help=True)(submit)


@app.command()
@with_options(GenerateConfig, without={"scorer_actors"})
def generate(inputs: Inputs = None, *, options: dict[str, Any]) -> None:
    """Make a labelled corpus from human text, by the DetectGPT paper's protocol."""
    import jobs

    config = GenerateConfig.of(inputs or None, None, options)
    result = jobs.generate(config, reporter=Terminal())
    skipped = ", ".join(f"{count:,} {reason}" for reason, count in result["skipped"].items())
    print_line(f"Wrote {result['pairs']:,} pairs to {config.output}." + f" Skipped: {skipped}." * bool(skipped))


@app.command()
@with_options(ExperimentConfig, without={"keep", "keep_rewrites", "overwrite", *_OF_VERDICTS})
def experiment(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"One of: {', '.join(EXPERIMENTS)}.")],
    inputs: Inputs = None,
    *,
    options: dict[str, Any],
) -> None:
    """Repeat an experiment of the DetectGPT paper. Each input is one data set of human text."""
    import jobs

    config = ExperimentConfig.of(inputs or None, None, options | {"name": name})
    rows = jobs.experiment(config, reporter=Terminal())
    print_table(list(rows[0]), (list(row.values()) for row in rows))
    print_line(f"{config.name}.json and {config.name}.png are in {config.output}")


@app.command()
@with_options(
    FitConfig, without={"preset", "detectors", "endpoint", "api_key_env", "keep", "keep_rewrites", *_OF_VERDICTS}
)
def fit(inputs: Inputs = None, *, options: dict[str, Any]) -> None:
    """Train a stacking ensemble on labelled text, for `scan --ensemble`."""
    import jobs

    config = FitConfig.of(inputs or None, None, options)
    result = jobs.fit(config, reporter=Terminal())
    keys = ("accuracy", "auroc", "auroc_interval")
    print_table(
        ("member", "accuracy", "AUROC", "95% interval"),
        ([name, *map(each.get, keys)] for name, each in result["test"].items()),
    )
    print_line("Passages: " + ", ".join(f"{count:,} {part}" for part, count in result["rows"].items()) + ".")
    print_line("The test passages are like those fitted on. Other sources and generators will score lower.")
    print_line(f"The ensemble and loss.png are in {config.output}")


def _read_text(name: str, encoding: str) -> str:
    if name == "-" and sys.stdin.isatty():
        Terminal().note("Paste the text, then press Ctrl-D on a line of its own.")
    try:
        with open(sys.stdin.fileno() if name == "-" else name, encoding=encoding, closefd=name != "-") as file:
            return file.read().rstrip()
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from error
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{name} is not {encoding} text ({error}). Name its encoding with --encoding.") from error


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # or a stray call after shutdown would start a Ray with open defaults
    atexit.register(gc.freeze)  # or Python spends over a second collecting torch's modules on its way out
    try:
        app()
    except CurvescanError as error:
        Terminal().error(str(error))
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
    except OSError as error:  # a full disk, say
        Terminal().error(str(error))
        sys.exit(FAILED)
    except SystemExit as exit:
        if exit.code in (130, 15):  # typer's for Ctrl-C, and Ray's for SIGTERM
            Terminal().error("Interrupted. Run the same command again to go on.")
            sys.exit(FAILED)
        raise
