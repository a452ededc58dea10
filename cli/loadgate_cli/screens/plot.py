"""Draws `report --plot`: a panel for each share, with a line for each part."""

from pathlib import Path

from matplotlib.figure import Figure

from loadgate_policies.errors import Failure
from loadgate_reports.history import BINS, History

_COLOURS = {"before": "#777777", "after": "#0072B2", "all": "#0072B2"}


def draw(history: History, path: Path) -> None:
    metrics = [metric for metric in history.metrics if metric.share and metric.parts]
    if not metrics:
        raise Failure("--plot draws shares, and none of these metrics is one")
    figure = Figure(figsize=(max(6, 4.5 * len(metrics)), 3.8), layout="constrained")
    edges = [100 * index / BINS for index in range(BINS + 1)]
    for panel, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        for part in metric.parts:
            label = f"{part.name}: mean {part.mean:.0%}, deviation {100 * part.deviation:.1f} points"
            shares = [100 * share for share in part.histogram or ()]
            panel.stairs(shares, edges, label=label, color=_COLOURS[part.name], linewidth=2)
        if metric.threshold is not None:
            panel.axvspan(100 * metric.threshold, 100, color="#D55E00", alpha=0.08, linewidth=0)
        panel.set(xlabel=f"{metric.name} (%)", ylabel="Share of node-time (%)", xlim=(0, 100))
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1))
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None
