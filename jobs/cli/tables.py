"""Results, on standard output."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from jobs.cli.terminal import plain

MOST_GROUPS_SHOWN = 12


def print_line(text: str) -> None:
    Console(soft_wrap=True).print(plain(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*(plain(_cell(value)) for value in row))
    console = Console()
    (console if console.is_terminal else Console(width=200)).print(table)


def print_summary(summary: dict[str, Any], output: object) -> None:
    if any(metrics["auroc"] is not None for metrics in summary["metrics"].values()):
        keys = ("auroc", "auroc_interval", "pr_auc", "tpr_at_1pct_fpr", "tpr_at_5pct_fpr")
        headings = ("detector", "AUROC", "95% interval", "PR-AUC", "TPR at 1% FPR", "TPR at 5% FPR")
        print_table(headings, ([name, *map(metrics.get, keys)] for name, metrics in summary["metrics"].items()))
        measure = "AUROC"
    else:
        print_table(("detector", "mean score"), summary["mean_scores"].items())
        print_line("No AUROC: that needs scored rows labelled both human and machine.")
        measure = "mean score"
    for column, groups in summary["groups"].items():
        rows = [[name, group["rows"], *_by_detector(group, measure)] for name, group in groups.items()]
        print_table([f"{measure} by {column}", "rows", *summary["mean_scores"]], rows[:MOST_GROUPS_SHOWN])

    statuses = ", ".join(f"{count:,} {status}" for status, count in summary["status"].items()) or "none"
    print_line(f"{summary['rows']:,} rows ({statuses}); {summary['rows_scored']:,} scored in this run.")
    if partly := summary["rows_partly_covered"]:
        print_line(f"{partly:,} long text(s) were scored in part: see the coverage column and --max-windows.")
    print_line(f"Scores and summary.json are in {output}" + ("" if summary["complete"] else " (incomplete)"))


def print_forecast(forecast: dict[str, Any]) -> None:
    from jobs.forecast import duration

    if forecast["pools"]:
        headings = ("pool", "actors", "threads each", "CPUs reserved each", "GPUs each", "share of the work")
        print_table(headings, (list(pool.values()) for pool in forecast["pools"]))
    basis = f"timed on {forecast['sample_rows']} rows" if forecast["sample_rows"] else "not timed"
    print_line(
        f"Forecast: {duration(forecast['seconds'])} for {forecast['rows_to_score']:,} rows, after start-up ({basis})."
    )


def _by_detector(group: dict[str, Any], measure: str) -> list[Any]:
    if measure == "AUROC":
        return [metrics["auroc"] for metrics in group.get("metrics", {}).values()]
    return list(group.get("mean_scores", {}).values())


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "-".join(map(_cell, value))
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
