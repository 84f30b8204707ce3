import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

import SynthRegLib
from SynthRegLib.phantom import pelvis
from SynthRegLib.synthesis.autocontext import make_channels, predict_layers
from SynthRegLib.synthesis.model import Model
from Testing.results import get_translated_result

FIXTURE_DIRECTORY = Path(__file__).with_name("version_1")
BATCH_OPTIONS = {"method": "rigid", "pathways": "none", "roles": {"1": "prostate"}}


def collect_key_paths(value, prefix=""):
    """Return the path of each key in nested dictionaries and lists, such as `trust.region.doubt`."""
    if isinstance(value, list):
        return {path for item in value for path in collect_key_paths(item, prefix)}
    if not isinstance(value, dict):
        return {prefix}
    return {prefix}.union(*(collect_key_paths(item, f"{prefix}.{key}") for key, item in value.items()))


def test_stored_model_loads_settings_and_predicts_expected_images():
    model, expected = Model.load(FIXTURE_DIRECTORY / "site.model"), np.load(FIXTURE_DIRECTORY / "model_predictions.npz")
    assert (model.patients, model.layers, model.settings.depth, model.settings.spacing_mm) == (2, 2, 6, 6)
    assert model.held_out["ct_mae_hu"] == pytest.approx([61.7331, 66.3122])
    assert model.intensities["ct_hu"][2] == pytest.approx(-53.897, abs=1e-3)
    for forests, direction in ((model.to_ct, "to_ct"), (model.to_mr, "to_mr")):
        *_, actual = predict_layers(forests, make_channels(expected["source"], model.settings))
        np.testing.assert_allclose(actual.astype(int), expected[direction], atol=1)


def test_resaved_model_has_identical_arrays_and_header(tmp_path):
    Model.load(FIXTURE_DIRECTORY / "site.model").save(tmp_path / "copy.model")
    actual, expected = np.load(tmp_path / "copy.model"), np.load(FIXTURE_DIRECTORY / "site.model")
    assert set(actual) == set(expected)
    assert json.loads(actual["header"].tobytes()) == json.loads(expected["header"].tobytes())
    assert all(np.array_equal(actual[key], expected[key]) for key in expected if key != "header")


def test_summary_preserves_stored_keys_and_input_checksums():
    expected, phantom = json.loads((FIXTURE_DIRECTORY / "metrics.json").read_bytes()), pelvis(0, 6)
    result = SynthRegLib.register(
        *(FIXTURE_DIRECTORY / f"batch/inputs/p0/{name}.nrrd" for name in ("ct", "mr")),
        contours=phantom.mr_contours,
        reference=phantom.ct_contours,
        landmarks=(phantom.ct_points, phantom.mr_points),
        model=FIXTURE_DIRECTORY / "site.model",
    ).refine(pins=(phantom.ct_points[:1], phantom.mr_points[:1]))
    actual = result.summary(SynthRegLib.SignOff("Reviewer", "2027-01-08", True, 1, result.digest))
    assert collect_key_paths(expected) <= collect_key_paths(actual)
    assert (expected["format_version"], actual["format_version"]) == (1, 1)
    assert expected["sign_off"].items() - actual["sign_off"].items() <= {
        ("transform_digest", expected["transform_digest"])
    }
    for name in ("fixed", "moving"):
        assert actual["inputs"][name]["sha256"] == expected["inputs"][name]["sha256"]


def test_interrupted_batch_resumes_and_preserves_completed_patient(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "batch", tmp_path, dirs_exist_ok=True)
    batch = SynthRegLib.batch(tmp_path / "cohort.csv", tmp_path / "output", **BATCH_OPTIONS)
    assert (batch.reused_count, batch.failures) == (1, [])
    row = next(row for row in batch.rows if row["patient"] == "p0")
    assert (row["verdict"], row["doubt"], row["mean_dice"]) == ("review", 1.941796633843269, 0.7979913701262049)
    for path in (FIXTURE_DIRECTORY / "batch/output/p0").iterdir():
        assert (tmp_path / "output/p0" / path.name).read_bytes() == path.read_bytes()
    assert (tmp_path / "output/p1/metrics.json").is_file()


def test_stored_batch_replaces_outputs_when_option_changes(tmp_path):
    shutil.copytree(FIXTURE_DIRECTORY / "batch", tmp_path, dirs_exist_ok=True)
    batch = SynthRegLib.batch(tmp_path / "cohort.csv", tmp_path / "output", **BATCH_OPTIONS, placement="near")
    assert (batch.reused_count, batch.failures) == (0, [])
    assert json.loads((tmp_path / "output/p0/metrics.json").read_bytes())["settings"]["placement"] == "near"


@pytest.fixture
def directory_without_manifest(tmp_path):
    """Return a directory with user files and a version 1 result of the register command, which has no checksums."""
    shutil.copytree(FIXTURE_DIRECTORY / "batch/output/p0", tmp_path, dirs_exist_ok=True, copy_function=shutil.copy)
    (tmp_path / "batch.json").unlink()
    for name in ("series/CT/1.dcm", "series/adc.nrrd", "dicom/rtstruct.dcm", "synthetic_ct.nrrd"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("user data")
    return tmp_path


def test_overwrite_without_manifest_replaces_result_and_preserves_user_files(directory_without_manifest):
    with pytest.raises(SynthRegLib.InputError, match="already contains results"):
        get_translated_result().save(directory_without_manifest)
    get_translated_result().save(directory_without_manifest, overwrite=True)
    assert (
        json.loads((directory_without_manifest / "metrics.json").read_bytes())["transform_digest"]
        == get_translated_result().digest
    )
    assert not (directory_without_manifest / "contours.seg.nrrd").exists()
    assert sum(path.read_bytes() == b"user data" for path in directory_without_manifest.rglob("*.*")) == 4


@pytest.mark.parametrize("change", ["saved again", "modified later"])
def test_overwrite_without_manifest_preserves_edited_file(directory_without_manifest, change):
    path = directory_without_manifest / "contours.seg.nrrd"
    if change == "saved again":
        sitk.WriteImage(sitk.ReadImage(path), path)
    else:
        os.utime(path, (time.time() + 60,) * 2)
    expected = path.read_bytes()
    get_translated_result().save(directory_without_manifest, overwrite=True)
    assert path.read_bytes() == expected
