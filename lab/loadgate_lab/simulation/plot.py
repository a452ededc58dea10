"""Plots the distribution of node load under each scheduler."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from loadgate_lab.simulation.comparison import BINS, HOT, LABELS, Comparison
from loadgate_policies.errors import Failure

_COLOURS = {"stock": "#777777", "crane": "#E69F00", "koordinator": "#009E73", "loadgate": "#0072B2", "reference": "k"}
_COLOURS |= {"descheduler": "#CC79A7", "relief": "#56B4E9"}


def draw(comparison: Comparison, path: Path) -> None:
    count = len(comparison.scenarios)
    figure = Figure(figsize=(max(6, 4 * count), 3.6), layout="constrained")
    panels = figure.subplots(1, count, sharey=True, squeeze=False)[0]
    centres = (np.arange(BINS) + 0.5) * 100 / BINS
    for panel, scenario in zip(panels, comparison.scenarios, strict=True):
        for figures in scenario.schedulers:
            name = figures.scheduler
            panel.plot(
                centres,
                np.array(figures.cpu_histogram) * 100,
                label=LABELS[name],
                color=_COLOURS[name],
                linewidth=2.5 if name == "loadgate" else 1.2,
                linestyle=":" if name == "reference" else "-",
            )
        panel.axvspan(HOT * 100, 100, color="#D55E00", alpha=0.08, linewidth=0)
        panel.set(title=f"Requests around {scenario.request_ratio:g} × use", xlabel="Node CPU (%)", xlim=(0, 100))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Share of node-time (%)", ylim=(0, None))
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(5, 3 * count), frameon=False
    )
    try:
        figure.savefig(path, dpi=110)
    except OSError as error:
        raise Failure(f"cannot write {path}: {error.strerror}") from None
