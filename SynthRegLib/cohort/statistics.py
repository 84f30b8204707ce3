"""Summary statistics and significance tests for a table with one row per patient, method and organ."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

type Row = Mapping[str, Any]


@dataclass(frozen=True)
class SampleStatistics:
    mean: float | None
    standard_deviation: float | None
    count: int

    @classmethod
    def from_values(cls, values: Iterable[float | None]) -> Self:
        """Return the sample mean and standard deviation of `values`, ignoring None."""
        sample = [value for value in values if value is not None]
        mean = float(np.mean(sample)) if sample else None
        return cls(mean, float(np.std(sample, ddof=1)) if len(sample) > 1 else None, len(sample))


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    first_method: str
    second_method: str
    dice_difference: SampleStatistics
    """The per-patient mean Dice of `first_method` minus that of `second_method`."""
    improved_count: int
    """The number of patients with a positive difference."""
    p_value: float
    adjusted_p_value: float


def filter_rows(rows: Iterable[Row], **values: object) -> list[Row]:
    """Return the `rows` whose columns equal the keyword `values`."""
    return [row for row in rows if all(row[key] == value for key, value in values.items())]


def compute_patient_means(rows: Iterable[Row], metric: str) -> dict[str, float]:
    """Return the mean of `metric` per patient, over the organs for which it is not None."""
    values_by_patient = defaultdict(list)
    for row in rows:
        if row[metric] is not None:
            values_by_patient[row["patient"]].append(row[metric])
    return {patient: float(np.mean(values)) for patient, values in values_by_patient.items()}


def run_paired_tests(rows: Sequence[Row], method_pairs: Iterable[tuple[str, str]]) -> list[PairedTest]:
    """Return a two-sided Wilcoxon signed-rank test per method pair, with Holm's correction over all pairs.

    The sampling unit is the patient, since the organs of one patient are not independent.
    """
    from scipy.stats import wilcoxon

    tests = []
    for first, second in method_pairs:
        first_dice, second_dice = (
            compute_patient_means(filter_rows(rows, method=name), "dice") for name in (first, second)
        )
        if differences := [first_dice[name] - second_dice[name] for name in first_dice if name in second_dice]:
            p_value = float(wilcoxon(differences).pvalue) if any(differences) else 1.0
            tests.append(
                PairedTest(
                    first_method=first,
                    second_method=second,
                    dice_difference=SampleStatistics.from_values(differences),
                    improved_count=sum(difference > 0 for difference in differences),
                    p_value=p_value,
                    adjusted_p_value=p_value,
                )
            )
    adjusted = apply_holm_correction([test.p_value for test in tests])
    return [replace(test, adjusted_p_value=p_value) for test, p_value in zip(tests, adjusted, strict=True)]


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)[np.argsort(order)].tolist()
