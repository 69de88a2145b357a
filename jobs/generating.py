"""`generate`: a labelled corpus of pairs, each a human text and a model's text from the same opening."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from detectors.endpoint import Endpoint
from detectors.errors import InputError
from detectors.generation import HUMAN, MACHINE, PROMPT, Continue, ContinueRemotely, Revise, trim_alike
from detectors.hub import Checkpoint
from detectors.rewriting import WORD
from detectors.sampling import Sampling
from detectors.stages import judge
from detectors.stages.base import TEXT, Stage
from detectors.stages.split import decode
from jobs.columns import lay_out, list_corpus, read_all
from jobs.config import GenerateConfig
from jobs.execution import CRASHED, Execution, as_curvescan_errors
from jobs.reporter import Reporter
from rayutils.storage import Location
from rayutils.units import Load, Source

UNIT_PAIRS = 64
_CHARACTERS_A_TOKEN = 32  # a human text is kept to this much more than a machine text can be long
_OWN_COLUMNS = ("text", "pair_id", "generator")


def generate(
    inputs: GenerateConfig | str | Path | Sequence[str | Path] | None = None,
    output: str | Path | None = None,
    *,
    reporter: Reporter | None = None,
    **options: Any,
) -> dict[str, Any]:
    """Write the pairs to one Parquet file. Returns their number, and the counts of input rows skipped, by reason."""
    config, reporter = GenerateConfig.of(inputs, output, options), reporter or Reporter()
    path = config.local_output()
    if path.is_dir() or (path.exists() and not config.overwrite):
        raise InputError(f"{path} exists. Name a new file, or pass --overwrite to replace an old one.")
    with as_curvescan_errors():
        skipped: Counter[str] = Counter()
        humans = _read_humans(config, path, skipped)
        execution = Execution(_stages(config), config, config, reporter)
        path.parent.mkdir(parents=True, exist_ok=True)
        size = config.unit_rows or UNIT_PAIRS
        # `take` copies, where a slice would be pickled with its whole table.
        units = [
            humans.take(list(range(start, min(start + size, len(humans))))) for start in range(0, len(humans), size)
        ]
        done = {}
        with execution.on_hardware(), execution.ready():
            reporter.start(len(humans), 0)
            try:
                stream = execution.stream(
                    len(units), lambda left: [Source(1, partial(_give, units[at])) for at in left]
                )
                with closing(stream) as results:
                    for result in results:
                        done[result.index] = result.table
                        skipped.update(CRASHED for _ in result.lost)
                        reporter.advance(len(units[result.index]), result.began)
            finally:
                reporter.finish()
    corpus = _as_pairs(pa.concat_tables(done[index] for index in sorted(done) if done[index]), config, skipped)
    with Location.of(path).written() as file:
        pq.write_table(corpus, file, compression="zstd")
    return {"pairs": len(corpus) // 2, "skipped": dict(skipped)}


def _give(table: pa.Table) -> Iterator[Load]:
    yield Load(table, {})


def _stages(config: GenerateConfig) -> list[Stage]:
    from detectors.engine.loading import inspect
    from detectors.engine.tokens import chat_frame

    sampling, lengths = Sampling(config.temperature, config.top_k, config.top_p), (config.prompt_tokens, config.tokens)
    stages: list[Stage]
    if config.endpoint:
        remote = (config.endpoint, config.source, config.api_key_env)
        Endpoint(*remote).check(echo=False)
        stages = [ContinueRemotely(*remote, sampling, *lengths, config.seed)]
    else:
        source = inspect(Checkpoint.find(config.source), "causal")
        if config.tokens >= source.context:
            raise InputError(
                f"--tokens {config.tokens} does not fit the context of {config.source} ({source.context})."
            )
        frame = chat_frame(source.checkpoint) if config.chat else None
        stages = [Continue(source, sampling, *lengths, config.engine(), frame)]
    if config.revise:
        stages.append(Revise(inspect(Checkpoint.find(config.filler), "filler"), config.revise, config.engine()))
    return stages


def _read_humans(config: GenerateConfig, output: Path, skipped: Counter[str]) -> pa.Table:
    """The first `pairs` human texts that are long enough, with whitespace collapsed as in the paper."""
    prompt = [config.prompt_column] if config.prompt_column else []
    layout, listing = lay_out(list_corpus(config), config, prompt, reserved=_OWN_COLUMNS)
    if output.exists() and any(file.format.location.local and output.samefile(file.path) for file in listing.files):
        raise InputError(f"{output} is an input, and cannot also be the output.")

    rows: list[dict[str, Any]] = []
    for table in read_all(layout, listing):
        for row in table.to_pylist():
            text, problem = decode(row.pop(TEXT))
            row[HUMAN] = " ".join(text[: config.tokens * _CHARACTERS_A_TOKEN].split())
            if config.prompt_column:
                row[PROMPT] = str(row[config.prompt_column] or "").strip()
            if problem := problem or _unsuitable(row, config):
                skipped[problem] += 1
            else:
                rows.append(row)
            if len(rows) == config.pairs:
                break
        if len(rows) == config.pairs:
            break
    if not rows:
        raise InputError(f"No input row is a human text of --min-words {config.min_words} or more: {dict(skipped)}.")
    texts = [(name, pa.large_string()) for name in (HUMAN, *[PROMPT] * len(prompt))]
    return pa.Table.from_pylist(rows, pa.schema([*layout.schema, *texts]))


def _unsuitable(row: dict[str, Any], config: GenerateConfig) -> str | None:
    if row.get("label") == judge.MACHINE:
        return "labelled_machine"
    if row.get(PROMPT) == "":
        return "no_prompt"
    return "too_short" if len(WORD.findall(row[HUMAN])) < config.min_words else None


def _as_pairs(table: pa.Table, config: GenerateConfig, skipped: Counter[str]) -> pa.Table:
    records, origins = [], []
    for origin, row in enumerate(table.select(["id", "source_file", "source_row", HUMAN, MACHINE]).to_pylist()):
        human, machine = trim_alike(row[HUMAN], row[MACHINE])
        if human == machine:  # trimming left only the prompt, so the label would be false
            skipped["no_continuation"] += 1
            continue
        pair = f"{row['source_file']}:{row['source_row']}" if row["id"] is None else str(row["id"])
        for label, text, generator in ((judge.HUMAN, human, judge.HUMAN), (judge.MACHINE, machine, config.source)):
            records.append(
                {"id": f"{pair}-{label}", "text": text, "label": label, "pair_id": pair, "generator": generator}
            )
            origins.append(origin)
    corpus = pa.Table.from_pylist(records, pa.schema(dict.fromkeys(("id", "label", *_OWN_COLUMNS), pa.string())))
    carried = table.take(pa.array(origins, pa.int64()))
    for name in carried.column_names:
        if name not in ("id", "label", "source_file", "source_row") and not name.startswith("."):
            corpus = corpus.append_column(name, carried[name])
    return corpus
