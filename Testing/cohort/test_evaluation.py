import pytest

import SynthRegLib
from SynthRegLib.cohort import trial
from SynthRegLib.cohort.methods import make_sweep_methods, make_table_methods
from SynthRegLib.cohort.result_tables import make_dice_table, make_distance_table
from SynthRegLib.cohort.statistics import filter_rows
from Testing.cohorts import FAST_FOREST_SETTINGS, read_csv_rows

SCORED_PATIENT = "=<b>Zoë</b>"


def test_results_csv_has_one_row_per_patient_method_and_organ(evaluation):
    rows = read_csv_rows(evaluation.directory / "results.csv")
    engines = [f"{engine}-{pathways}" for engine in ("demons", "syn") for pathways in ("none", "ct", "mr", "both")]
    methods = ["rigid", *engines, "default", "default-model"]
    scored = [(row["method"], row["organ"]) for row in filter_rows(rows, patient=f"'{SCORED_PATIENT}")]
    assert scored == [(method, organ) for method in methods for organ in ("prostate", "Label 2", "Label 3")]
    unscored = filter_rows(rows, patient="p1")
    assert [(row["method"], row["dice"], row["note"]) for row in unscored] == [
        (method, "", trial.UNPAIRED_NOTE) for method in methods
    ]


def test_methods_pass_fusion_iterations_only_to_demons_and_syn_with_pathways():
    for method in [*make_table_methods(2).values(), *make_sweep_methods(2)]:
        expected = method.iterations if method.engine in ("demons", "syn") and method.pathways != "none" else None
        assert method.options.get("fusion_iterations") == expected


def test_default_method_scores_equal_standalone_registration(evaluation, cohort_rows):
    _, ct, mr, ct_contours, mr_contours = cohort_rows[0]
    standalone = SynthRegLib.register(ct, mr, contours=mr_contours, reference=ct_contours, roles={"1": "prostate"})
    default, rigid = (
        filter_rows(evaluation.study.results, patient=SCORED_PATIENT, method=name) for name in ("default", "rigid")
    )
    assert [row["dice"] for row in default] == [row["dice"] for row in filter_rows(standalone.metrics, stage="after")]
    assert sum(row["dice"] for row in default) > sum(row["dice"] for row in rigid) + 0.15


def test_fold_training_excludes_test_patients(evaluation):
    test_row_numbers = [{patient.row_number for patient in fold.test} for fold in evaluation.study.folds]
    assert evaluation.training_row_numbers == [{2, 3, 4} - numbers for numbers in test_row_numbers]


def test_reference_contours_do_not_constrain_test_registrations(evaluation):
    assert len(evaluation.constraints) > 11
    assert not any(
        constraints.contour_pairs or constraints.fixed_match_mask or constraints.pins
        for constraints in evaluation.constraints
    )


def test_dice_and_distance_tables_have_values_in_correct_columns(evaluation):
    scores = filter_rows(evaluation.study.results, patient=SCORED_PATIENT, method="syn-mr")
    dice_table, distance_table = make_dice_table(evaluation.study), make_distance_table(evaluation.study)
    column = dice_table.columns.index("Synthetic MR and MR")
    assert [row[column] for row in dice_table.rows if row[0] == "SyN"] == [f"{100 * row['dice']:.1f}" for row in scores]
    assert distance_table.rows[3][:2] == ["Hausdorff", "SyN"]
    assert distance_table.rows[3][column].startswith(f"{sum(row['hausdorff_mm'] for row in scores) / 3:.1f} ±")


def test_sweep_covers_all_points_and_matches_table_method(evaluation):
    points = filter_rows(evaluation.study.sweep_results, patient=SCORED_PATIENT, method="demons", organ="prostate")
    dice_by_point = {(row["layers"], row["iterations"]): row["dice"] for row in points}
    assert sorted(dice_by_point) == [(1, 3), (2, 1), (2, 2), (2, 3), (2, 4), (3, 3)]
    assert len({dice_by_point[layers, 3] for layers in (1, 2, 3)}) > 1
    assert (
        dice_by_point[2, 3] == filter_rows(evaluation.study.results, method="demons-both", organ="prostate")[0]["dice"]
    )


def test_synthesis_errors_include_patients_without_contours(evaluation):
    errors = filter_rows(read_csv_rows(evaluation.directory / "synthesis.csv"), patient="p2")
    assert [row["synthesis"] for row in errors] == [
        "intensity lookup",
        *(f"forest layer {layer}" for layer in (1, 2, 3)),
    ]
    assert all(10 < float(row["ct_mae_hu"]) < 200 for row in errors)


def test_report_embeds_images_and_escapes_patient_names(evaluation):
    html = (evaluation.directory / "report.html").read_text("utf-8")
    assert html.count('src="data:image/') == 3
    assert "=&lt;b&gt;Zoë" in html
    assert SCORED_PATIENT not in html


def test_evaluate_leaves_only_output_files_and_requires_overwrite(evaluation, cohort_path):
    assert {path.name for path in evaluation.directory.iterdir()} == {
        "results.csv",
        "synthesis.csv",
        "sweep.csv",
        "report.html",
        "synthreg-outputs.json",
    }
    with pytest.raises(SynthRegLib.InputError, match="already contains results"):
        SynthRegLib.evaluate(cohort_path, evaluation.directory)


def test_failed_registration_is_reported_without_score(cohort_path, tmp_path, monkeypatch):
    def raise_input_error(*scans, **keywords):
        raise SynthRegLib.InputError("The CT does not show that region.")

    monkeypatch.setattr(trial, "register", raise_input_error)
    study = SynthRegLib.evaluate(cohort_path, tmp_path, **FAST_FOREST_SETTINGS | {"layers": 1})
    assert study.failures == [f"Row 2 ({SCORED_PATIENT!r}): The CT does not show that region."]
    assert {row["dice"] for row in study.results} == {None}
    assert "These registrations failed" in (tmp_path / "report.html").read_text("utf-8")
