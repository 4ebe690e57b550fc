"""Draw docs/speed.svg from the two tables of a training step in docs/performance.md."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1] / "docs"
NETWORKS = {
    "lstm": "LSTM, unequal\nlengths",
    "lstm-equal": "LSTM, equal\nlengths",
    "lstm-small": "Small\nLSTM",
    "custom-cell": "Custom\ncell",
    "attention": "Attention",
    "convolution": "Convolution",
    "perceptron": "Perceptron",
    "tiny": "Tiny",
}
MACHINES = [("## A training step", "Two CPU cores", "#0072b2"), ("## On a GPU", "H100", "#e69f00")]
BAR_WIDTH = 0.38


def speed_ups(page, heading):
    """The last column of the first table under the heading."""
    section = page.partition(heading)[2]
    return [float(re.search(rf"(?m)^\| `{name}` .* ([\d.]+) \|$", section)[1]) for name in NETWORKS]


def main():
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "plait", "font.size": 9})
    figure, axes = plt.subplots(figsize=(8.5, 2.2), layout="constrained")
    for position, (heading, machine, colour) in enumerate(MACHINES):
        places = [n + (position - 0.5) * BAR_WIDTH for n in range(len(NETWORKS))]
        bars = axes.bar(places, speed_ups(page, heading), BAR_WIDTH, color=colour, label=machine)
        axes.bar_label(bars, fmt="%.1f")
    axes.axhline(1, color="#555555", linewidth=0.8, linestyle="--", zorder=0)
    axes.set_xticks(range(len(NETWORKS)), NETWORKS.values())
    axes.margins(y=0.12)
    axes.set_title("Speed-up of a training step over the fastest of PyTorch, JAX and, on the CPU, CNTK", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
