"""Draw the ratios that `compare.py --json` wrote. Usage: chart.py RESULTS.json OUT.png

Each bar is against the best of that run's peers. Needs matplotlib.
"""

import json
import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

SERIES = {"32 clients": "grpc_per_s", "One client": "grpc_ms"}


def against_the_best_peer(result: dict[str, dict[str, float]], measure: str) -> float:
    peers = {who for who in result if who.startswith("vs_")} - {"vs_baseline", "vs_ceiling"}
    return min(result[peer][measure] for peer in peers)


def main(results_file: str, out: str) -> None:
    results = json.loads(Path(results_file).read_bytes())
    figure = Figure(figsize=(7, 1 + 0.5 * len(results)), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(results))
    for offset, (label, measure) in zip((-0.2, 0.2), SERIES.items(), strict=True):
        ratios = [against_the_best_peer(result, measure) for result in results.values()]
        axes.bar_label(axes.barh(places + offset, ratios, 0.4, label=label), fmt=" %.2f")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, list(results))
    axes.invert_yaxis()
    axes.set_xlabel("Speed over gRPC, as a multiple of TensorFlow Serving's")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right")
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
