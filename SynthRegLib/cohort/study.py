"""The results of a cross-validation."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from SynthRegLib.cohort.folds import Fold
from SynthRegLib.cohort.methods import Method, make_sweep_methods, make_table_methods
from SynthRegLib.cohort.patient import Patient
from SynthRegLib.cohort.trial import Trial
from SynthRegLib.contours.names import normalize_name
from SynthRegLib.synthesis.settings import ForestSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    settings: ForestSettings
    has_sweep: bool
    folds: list[Fold]
    exclusions: dict[Patient, str]
    """The reason for each exclusion from training. These patients are still tested, to avoid selection bias."""
    synthesis_errors: list[dict[str, Any]]
    """One row per test patient and synthesis method."""
    trials: dict[Patient, Trial]

    @property
    def methods(self) -> dict[str, Method]:
        return make_table_methods(self.settings.layers)

    @cached_property
    def results(self) -> list[dict[str, Any]]:
        """One row per patient, method and organ."""
        return self._collect_rows({method: {"method": name} for name, method in self.methods.items()})

    @cached_property
    def sweep_results(self) -> list[dict[str, Any]]:
        """One row per patient, point of the paper's Figure 5, and organ. It is empty unless `has_sweep`."""
        return self._collect_rows(
            {
                method: {"method": method.engine, "layers": method.layers, "iterations": method.iterations}
                for method in (make_sweep_methods(self.settings.layers) if self.has_sweep else [])
            }
        )

    @property
    def organs(self) -> list[str]:
        """The organs with at least one Dice value."""
        return list(dict.fromkeys(row["organ"] for row in self.results if row["dice"] is not None))

    @property
    def failures(self) -> list[str]:
        return [f"{patient.label}: {message}" for patient, trial in self.trials.items() for message in trial.failures]

    @property
    def notes(self) -> dict[str, list[str]]:
        """The names of the affected patients, keyed by note."""
        notes: dict[str, list[str]] = {}
        for patient, trial in self.trials.items():
            for note in trial.notes:
                notes.setdefault(note, []).append(patient.name)
        return notes

    def _collect_rows(self, method_columns: dict[Method, dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the score rows of the methods in `method_columns`. The first spelling of an organ is used for all."""
        fold_numbers = {patient: fold.number for fold in self.folds for patient in fold.test}
        spellings: dict[str, str] = {}
        return [
            {
                "patient": patient.name,
                **columns,
                **score,
                "organ": spellings.setdefault(normalize_name(score["organ"]), score["organ"]),
                "fold": fold_numbers[patient],
            }
            for patient, trial in self.trials.items()
            for method, columns in method_columns.items()
            for score in trial.scores[method]
        ]
