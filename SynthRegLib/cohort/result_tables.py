"""The tables of a cross-validation, formatted as text for the HTML report and the terminal."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from SynthRegLib.cohort.methods import COMPARISONS, ENGINE_TITLES, PATHWAY_TITLES
from SynthRegLib.cohort.statistics import Row, SampleStatistics, compute_patient_means, filter_rows, run_paired_tests
from SynthRegLib.cohort.study import Study

_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def make_dice_table(study: Study) -> Table:
    """Return the Dice coefficient by engine, organ and pathway (Cao et al., Table 1)."""
    rows = [
        [title, organ, *_format_pathway_cells(filter_rows(study.results, organ=organ), engine, "dice")]
        for engine, title in ENGINE_TITLES.items()
        for organ in study.organs
    ]
    return Table("Dice, %", ["Engine", "Organ", *PATHWAY_TITLES.values()], rows)


def make_distance_table(study: Study) -> Table:
    """Return the surface distances by engine and pathway, pooled over the organs (Cao et al., Table 2)."""
    rows = [
        [name, title, *_format_pathway_cells(study.results, engine, metric)]
        for metric, name in (("mean_surface_mm", "SASD"), ("hausdorff_mm", "Hausdorff"))
        for engine, title in ENGINE_TITLES.items()
    ]
    return Table("Surface distances over all organs, mm", ["Distance", "Engine", *PATHWAY_TITLES.values()], rows)


def make_method_table(study: Study) -> Table:
    rows = []
    for name, method in study.methods.items():
        scores = filter_rows(study.results, method=name)
        seconds = [trial.seconds[method] for trial in study.trials.values() if method in trial.seconds]
        rows.append(
            [
                name,
                str(len(compute_patient_means(scores, "dice"))),
                *(_format_statistics(filter_rows(scores, organ=organ), "dice") for organ in study.organs),
                *(_format_statistics(scores, metric) for metric in ("mean_surface_mm", "hausdorff_mm")),
                f"{median(seconds):.1f}" if seconds else "n/a",
            ]
        )
    dice_columns = (f"Dice %, {organ}" for organ in study.organs)
    return Table("All methods", ["Method", "Patients", *dice_columns, "SASD mm", "Hausdorff mm", "Seconds"], rows)


def make_comparison_table(study: Study) -> Table:
    rows = [
        [
            f"{test.first_method} against {test.second_method}",
            f"{100 * gain:+.2f}",
            f"{test.improved_count} of {test.dice_difference.count}",
            f"{test.p_value:.2g}",
            f"{test.adjusted_p_value:.2g}",
            "not significant" if test.adjusted_p_value >= _SIGNIFICANCE_LEVEL else "better" if gain > 0 else "worse",
        ]
        for test in run_paired_tests(study.results, COMPARISONS)
        if (gain := test.dice_difference.mean) is not None
    ]
    return Table("Paired tests", ["Methods", "Dice gain, points", "Better in", "p", "Adjusted p", "Finding"], rows)


def make_synthesis_table(study: Study) -> Table:
    rows = []
    for name in dict.fromkeys(row["synthesis"] for row in study.synthesis_errors):
        errors = filter_rows(study.synthesis_errors, synthesis=name)
        rows.append(
            [
                name,
                str(len(errors)),
                *(_format_statistics(errors, key) for key in ("ct_mae_hu", "ct_psnr_db", "mr_mae")),
            ]
        )
    return Table("Synthesis error", ["Synthesis", "Patients", "CT MAE, HU", "CT PSNR, dB", "MR MAE, % of range"], rows)


def make_sweep_table(study: Study) -> Table:
    rows = [
        [
            str(layers),
            str(iterations),
            *(
                _format_statistics(
                    filter_rows(study.sweep_results, method=engine, layers=layers, iterations=iterations), "dice"
                )
                for engine in ENGINE_TITLES
            ),
        ]
        for layers, iterations in sorted({(row["layers"], row["iterations"]) for row in study.sweep_results})
    ]
    columns = ["Layers", "Iterations", *ENGINE_TITLES.values()]
    return Table("Dice over all organs by layers and iterations, %", columns, rows)


def _format_pathway_cells(rows: Sequence[Row], engine: str, metric: str) -> list[str]:
    return [_format_statistics(filter_rows(rows, method=f"{engine}-{pathways}"), metric) for pathways in PATHWAY_TITLES]


def _format_statistics(rows: Iterable[Row], metric: str) -> str:
    """Return "mean ± standard deviation" of `metric` over `rows`. Fractions are formatted as percentages."""
    scale = 100 if metric in ("dice", "mr_mae") else 1
    digits = 2 if metric == "mean_surface_mm" else 1
    sample = SampleStatistics.from_values(row[metric] for row in rows)
    values = sample.mean, sample.standard_deviation
    return " ± ".join(f"{scale * value:.{digits}f}" for value in values if value is not None) or "n/a"
