"""Results, on standard output."""

import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from jobs.cli.terminal import plain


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
    share, measure = summary.get("machine_share"), "mean score"
    if any(metrics["auroc"] is not None for metrics in summary["metrics"].values()):
        keys = ("auroc", "auroc_interval", "pr_auc", "tpr_at_1pct_fpr", "tpr_at_5pct_fpr")
        headings = ("detector", "AUROC", "95% interval", "PR-AUC", "TPR at 1% FPR", "TPR at 5% FPR")
        print_table(headings, ([name, *map(metrics.get, keys)] for name, metrics in summary["metrics"].items()))
        measure = "AUROC"
    elif not share:
        print_table(("detector", "mean score"), summary["mean_scores"].items())
        print_line("No AUROC: that needs scored rows labelled both human and machine.")
    for column, groups in summary["groups"].items():
        _print_groups(column, groups, "share" if share and measure != "AUROC" else measure)

    statuses = ", ".join(f"{count:,} {status}" for status, count in summary["status"].items()) or "none"
    print_line(f"{summary['rows']:,} rows ({statuses}); {summary['rows_scored']:,} scored in this run.")
    if partly := summary["rows_partly_covered"]:
        print_line(f"{partly:,} text(s) were read in part: see the coverage column.")
    if share:
        print_line(
            f"{share['flagged']:,} flagged at --fpr {summary['calibration']['fpr']:g}; {share['unknown']:,} unknown."
        )
        print_line(f"Machine share: {_share(share)}, if {share['assumed_tpr']:.0%} of machine text is caught.")
    print_line(
        f"scores/, summary.json and report.html are in {output}" + ("" if summary["complete"] else " (incomplete)")
    )


def print_audit(run: dict[str, Any]) -> None:
    new = run["new"]
    print_line(
        f"New rows: {new['judged'] + new['unknown']:,}." + f" Their machine share: {_share(new)}." * bool(new["judged"])
    )
    for line in [f"ALERT: {alert['message']}" for alert in run["alerts"]] or ["No alert."]:
        print_line(line)


def print_passages(name: str, text: str, spans: Sequence[dict[str, Any]]) -> None:
    """The flagged passages, highlighted on a terminal and marked with > anywhere."""
    console = Console()
    for span in spans:
        console.print(plain(f"{name}, characters {span['start']}-{span['end']}, score {span['score']:.1f}:", "bold"))
        for line in textwrap.wrap(text[span["start"] : span["end"]], max(console.width - 2, 20)):
            console.print(plain("> ") + plain(line, "black on yellow"), soft_wrap=True)
        console.print()


def _print_groups(column: str, groups: dict[str, Any], measure: str) -> None:
    from jobs.reporting.page import top_groups

    def cells(group: dict[str, Any]) -> dict[str, Any]:
        if measure == "share":
            return {"flagged": group["machine_share"]["flagged"], "machine share": _share(group["machine_share"])}
        return (
            {name: each["auroc"] for name, each in group["metrics"].items()}
            if measure == "AUROC"
            else group["mean_scores"]
        )

    if shown := top_groups(groups):
        rows = ([name, group["rows"], *cells(group).values()] for name, group in shown)
        print_table([f"{measure} by {column}", "rows", *cells(shown[0][1])], rows)


def _share(share: dict[str, Any]) -> str:
    return "{estimate:.1%} (95% interval {low:.1%} to {high:.1%})".format(**share) if share["judged"] else "unknown"


def print_forecast(forecast: dict[str, Any]) -> None:
    from jobs.forecast import duration

    if forecast["pools"]:
        headings = ("pool", "actors", "threads each", "CPUs reserved each", "GPUs each", "share of the work")
        print_table(headings, (list(pool.values()) for pool in forecast["pools"]))
    basis = f"timed on {forecast['sample_rows']} rows" if forecast["sample_rows"] else "not timed"
    print_line(
        f"Forecast: {duration(forecast['seconds'])} for {forecast['rows_to_score']:,} rows, after start-up ({basis})."
    )


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return "-".join(map(_cell, value))
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
