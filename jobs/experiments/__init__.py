"""`experiment`: the DetectGPT paper's tables and figures, as thin layers over `generate` and `scan`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jobs.config import ExperimentConfig
from jobs.experiments.designs import DESIGNS
from jobs.experiments.lab import Lab
from jobs.experiments.plots import plot
from jobs.output import FORMAT_VERSION, write_json
from jobs.reporter import Reporter


def experiment(
    inputs: ExperimentConfig | str | Path | Sequence[str | Path] | None = None,
    output: str | Path | None = None,
    *,
    reporter: Reporter | None = None,
    **options: Any,
) -> list[dict[str, Any]]:
    """Run the experiment called `name`, write its table and plot, and return the table's rows."""
    config = ExperimentConfig.of(inputs, output, options)
    lab, design = Lab(config, reporter or Reporter()), DESIGNS[config.name]
    rows = list(design.run(lab))
    write_json(lab.folder / f"{config.name}.json", {"format_version": FORMAT_VERSION, "rows": rows})
    plot(rows, design, config.name, lab.folder / f"{config.name}.png")
    return [{key: value for key, value in row.items() if key != "values"} for row in rows]
