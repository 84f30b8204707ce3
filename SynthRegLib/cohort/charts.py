"""The charts of a cross-validation report, as PNG data URIs."""

from base64 import b64encode
from io import BytesIO

import numpy as np
from matplotlib.figure import Figure

from SynthRegLib.cohort.methods import ENGINE_TITLES, PAPER_ITERATIONS, SWEEP_ITERATIONS, SWEEP_LAYERS
from SynthRegLib.cohort.statistics import SampleStatistics, compute_patient_means, filter_rows
from SynthRegLib.cohort.study import Study


def render_patient_chart(study: Study) -> str:
    """Return a strip plot of the mean Dice per patient and method. It shows outliers, which a cohort mean hides."""
    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(study.methods):
        dice = 100 * np.array(list(compute_patient_means(filter_rows(study.results, method=name), "dice").values()))
        axes.plot(dice, index + np.linspace(-0.2, 0.2, len(dice)), "o", color="C0", alpha=0.6, markersize=4)
        if len(dice):
            axes.plot([np.median(dice)] * 2, [index - 0.35, index + 0.35], color="black")
    axes.set_yticks(range(len(study.methods)), list(study.methods))
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    axes.set_xlabel("Mean Dice per patient, % (the bar is the median)")
    return _encode_data_uri(figure)


def render_sweep_chart(study: Study) -> str:
    """Return a plot of the mean Dice by layer count and by fusion iteration count (Cao et al., Figure 5)."""
    figure = Figure((9, 3.2), layout="constrained")
    panels = (
        ("layers", SWEEP_LAYERS, {"iterations": PAPER_ITERATIONS}, "Auto-context layers"),
        ("iterations", SWEEP_ITERATIONS, {"layers": study.settings.layers}, "Fusion iterations"),
    )
    for axes, (variable, counts, constants, label) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        for engine, title in ENGINE_TITLES.items():
            groups = [
                filter_rows(study.sweep_results, method=engine, **constants, **{variable: count}) for count in counts
            ]
            means = np.array([SampleStatistics.from_values(row["dice"] for row in rows).mean for rows in groups], float)
            axes.plot(counts, 100 * means, "o-", label=title)
        axes.set(xticks=counts, xlabel=label)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Mean Dice, %")
    figure.axes[0].legend()
    return _encode_data_uri(figure)


def _encode_data_uri(figure: Figure) -> str:
    png = BytesIO()
    figure.savefig(png, format="png", dpi=110, metadata={"Software": None})
    return f"data:image/png;base64,{b64encode(png.getvalue()).decode()}"
