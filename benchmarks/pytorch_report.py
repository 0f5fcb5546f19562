"""The tables and the chart of pytorch.py."""

from __future__ import annotations

from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

Row = dict[str, list[float]]  # each figure, for the small and the large input

NO_FLOAT_MODELS = ("minilm-int8", "smollm2-4bit", "one-linear")
TABLES = [
    {
        "Eager": "eager / ONNX Runtime",
        "Eager, with oneDNN's product": "oneDNN / ONNX Runtime",
        "Compiled": "compiled / ONNX Runtime",
        "Share of eager in products": "products",
    },
    {
        "unonnx": "eager / original",
        "unonnx, a training step": "step",
        "onnx2pytorch": "onnx2pytorch / original",
        "onnx2fx": "onnx2fx / original",
    },
]
SERIES = {
    "Original, eager": ("original / ONNX Runtime", "#b8bcc2"),
    "Generated, eager": ("eager / ONNX Runtime", "#2f6db3"),
    "Generated, compiled": ("compiled / ONNX Runtime", "#e08a1e"),
}


def with_mean(rows: dict[str, Row]) -> dict[str, Row]:
    """The float models, their geometric mean, and then the others."""
    floats = {name: row for name, row in rows.items() if name not in NO_FLOAT_MODELS}
    mean = {}
    for key in {key for row in floats.values() for key in row} - {"products"}:
        by_input = zip(*(row[key] for row in floats.values() if key in row), strict=True)
        mean[key] = [geometric_mean(figures) for figures in by_input]
    return floats | ({"geometric mean": mean} if len(floats) > 1 else {}) | rows


def tables(rows: dict[str, Row]) -> str:
    """In Markdown: times over ONNX Runtime's, then over the original's."""
    texts = []
    for columns in TABLES:
        keys = {title: key for title, key in columns.items() if any(key in row for row in rows.values())}
        lines = [f"| Model | {' | '.join(keys)} |", "|---" * (len(keys) + 1) + "|"]
        for name, row in with_mean(rows).items():
            cells = [
                " / ".join(
                    format(figure, ".0%" if key == "products" else ".2f") for figure in row.get(key, [])
                )
                for key in keys.values()
            ]
            lines += [f"| {name} | {' | '.join(cells)} |"] if any(cells) else []
        texts += ["\n".join(lines)] if keys else []
    return "\n\n".join(texts)


def draw(rows: dict[str, Row], path: Path) -> None:
    rows = with_mean(rows)
    figure = Figure(figsize=(9, 1.2 + 0.45 * len(rows)), layout="constrained")
    panels, handles = figure.subplots(1, 2, sharex=True, sharey=True), {}
    for size, (panel, title) in enumerate(zip(panels, ("Small input", "Large input"), strict=True)):
        for place, (name, row) in enumerate(rows.items()):
            shown = {label: (row[key][size], color) for label, (key, color) in SERIES.items() if key in row}
            if name == "geometric mean":
                panel.axhspan(place - 0.5, place + 0.5, color="#f0f0f0", zorder=0)
                shown.pop("Original, eager", None)  # it is over fewer models than the bar beside it
            for offset, (label, (value, color)) in enumerate(shown.items()):
                handles[label] = panel.barh(
                    place + (offset - (len(shown) - 1) / 2) * 0.28, value, 0.28, color=color
                )
                panel.bar_label(handles[label], fmt="%.2f", padding=2, fontsize=7)
        panel.axvline(1, color="black", linewidth=0.8, linestyle=":")
        panel.set(title=title, xlabel="Time over ONNX Runtime's (less is faster)", xmargin=0.08)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(rows)), list(rows))
    panels[0].set_ylim(len(rows) - 0.5, -0.5)
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)
