"""Draw the output of training.py as a chart: python benchmarks/chart.py RESULTS.txt docs/speed.svg"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

FRAMEWORKS = {"plait": "Plait", "torch": "PyTorch", "jax": "JAX", "cntk": "CNTK"}
COLOURS = {"Plait": "#0072b2", "PyTorch": "#e69f00", "JAX": "#009e73", "CNTK": "#999999"}


def fastest_times(text):
    """For each workload and framework, the milliseconds of its fastest variant."""
    times = {}
    for workload, framework, ms in re.findall(r"(?m)^(\S+) +([a-z]+).*?([\d.]+) ms a step", text):
        row = times.setdefault(workload, {})
        row[FRAMEWORKS[framework]] = min(float(ms), row.get(FRAMEWORKS[framework], float("inf")))
    return times


def draw(times, path):
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "plait", "font.family": "sans-serif"})
    figure, axes = plt.subplots(figsize=(7.5, 5.6), layout="constrained")
    for place, (name, colour) in enumerate(COLOURS.items()):
        ratios = {n: row[name] / row["Plait"] for n, row in enumerate(times.values()) if name in row}
        bars = axes.barh([n + 0.21 * (place - 1.5) for n in ratios], ratios.values(), 0.2, color=colour, label=name)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=7)
    axes.set_yticks(range(len(times)), times)
    axes.invert_yaxis()
    axes.set_xlabel("Time of a training step, as a multiple of Plait's (shorter is faster)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    draw(fastest_times(Path(sys.argv[1]).read_text()), sys.argv[2])
