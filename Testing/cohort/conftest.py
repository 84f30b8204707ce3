from types import SimpleNamespace
from unittest.mock import patch

import pytest

import SynthRegLib
from SynthRegLib.cohort import folds
from SynthRegLib.registration import pipeline
from Testing.cohorts import FAST_FOREST_SETTINGS, write_cohort, write_patient


@pytest.fixture(scope="session")
def cohort_rows(tmp_path_factory):
    """The cohort rows of three low-resolution phantoms. Their files are shared, so tests must not modify them."""
    directory = tmp_path_factory.mktemp("patients")
    return [write_patient(directory, seed, spacing_mm=4) for seed in range(3)]


@pytest.fixture(scope="session")
def cohort_path(cohort_rows, tmp_path_factory):
    """A cohort file in which only the first patient has contours, so that `evaluate` skips most registrations."""
    rows = [["=<b>Zoë</b>", *cohort_rows[0][1:]], cohort_rows[1][:3], cohort_rows[2][:3]]
    return write_cohort(tmp_path_factory.mktemp("cohort") / "cohort.csv", rows)


@pytest.fixture(scope="session")
def model(cohort_path):
    return SynthRegLib.train(cohort_path, **FAST_FOREST_SETTINGS)


@pytest.fixture(scope="session")
def evaluation(cohort_path, tmp_path_factory):
    """A study and its output directory, with each registration's constraints and each fold's training rows."""
    recorded = SimpleNamespace(directory=tmp_path_factory.mktemp("evaluation"), constraints=[], training_row_numbers=[])

    def record_pipeline_call(fixed, moving, options, constraints, *arguments, original=pipeline.run_pipeline):
        recorded.constraints.append(constraints)
        return original(fixed, moving, options, constraints, *arguments)

    def record_training_call(examples, settings, original=folds.train_model):
        recorded.training_row_numbers.append({int(path.stem) for path in examples.paths})
        return original(examples, settings)

    with (
        patch.object(pipeline, "run_pipeline", record_pipeline_call),
        patch.object(folds, "train_model", record_training_call),
    ):
        recorded.study = SynthRegLib.evaluate(
            cohort_path, recorded.directory, sweep=True, roles={"1": "prostate"}, **FAST_FOREST_SETTINGS
        )
    return recorded
