"""One figure an experiment, with a panel for each data set and, where it is not the series, each source."""

from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jobs.experiments.designs import THRESHOLD, Design

PANELS_ACROSS = 3
Row = dict[str, Any]


@matplotlib.rc_context({"text.parse_math": False})  # names are the user's, and may hold a $
def plot(rows: list[Row], design: Design, title: str, path: Path) -> None:
    panels = _grouped(rows, [key for key in ("dataset", "source") if key != design.series])
    across = min(len(panels), PANELS_ACROSS)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(6.5 * across, 4.2 * down), layout="constrained")
    figure.suptitle(title)
    for place, (name, own) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(down, across, place, title=name)
        draw = _histograms if design.varied == "values" else _aurocs
        draw(axes, _grouped(own, [design.series]), design)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)


def _aurocs(axes: Axes, series: dict[str, list[Row]], design: Design) -> None:
    ticks = list(dict.fromkeys(str(row[design.varied]) for rows in series.values() for row in rows))
    for number, (name, rows) in enumerate(series.items()):
        known = [row for row in rows if row["auroc"] is not None]
        shift = 0.4 * ((number + 0.5) / len(series) - 0.5)
        places = [ticks.index(str(row[design.varied])) + shift for row in known]
        values = np.array([row["auroc"] for row in known])
        errors = np.abs(np.array([row["interval"] for row in known]).reshape(-1, 2).T - values)
        axes.errorbar(places, values, errors, fmt="o-" if design.ordered else "o", elinewidth=1, label=name)
    axes.set_xticks(range(len(ticks)), ticks, rotation=30, ha="right")
    axes.set(xlabel=design.varied, ylabel="AUROC, with 95% interval")
    axes.grid(axis="y", alpha=0.3)


def _histograms(axes: Axes, series: dict[str, list[Row]], design: Design) -> None:
    values = {name: [value for row in rows for value in row["values"]] for name, rows in series.items()}
    edges = np.histogram_bin_edges([value for each in values.values() for value in each], bins=25).tolist()
    for name, each in values.items():
        axes.hist(each, edges, alpha=0.6, label=name)
    axes.axvline(THRESHOLD, color="grey", linestyle=":")
    axes.set(xlabel="discrepancy", ylabel="texts")


def _grouped(rows: list[Row], keys: list[str]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(", ".join(row[key] for key in keys), []).append(row)
    return groups
