import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import SynthRegLib
from SynthRegLib import InputError, synthesize, synthesize_image
from SynthRegLib.applicability import Applicability, check_applicability, measure_mr_applicability
from SynthRegLib.cli import main
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume
from SynthRegLib.preprocessing.quantization import normalize_hu
from Testing.cohorts import FAST_FOREST_SETTINGS, write_cohort, write_patient

FORMAT_1_MODEL = Path(__file__).parents[1] / "stored" / "version_1" / "site.model"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cohort")
    rows = [write_patient(directory, seed, 4) for seed in (1, 2)]
    return SynthRegLib.train(write_cohort(directory / "cohort.csv", rows), **FAST_FOREST_SETTINGS)


def replace_voxels(image, array):
    return Volume.from_sitk(image).with_array(array.astype(np.float32)).to_sitk()


def run_command(*arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["synthesize", *map(str, arguments)])
    return exit_info.value.code


@pytest.mark.parametrize("format_version", [1, 2])
def test_mr_gives_marked_ct_on_its_grid(small_phantom, model, format_version):
    image = synthesize_image(small_phantom.mr, model=FORMAT_1_MODEL if format_version == 1 else model)
    assert image.GetPixelID() == sitk.sitkInt16
    assert Grid.from_sitk(image).matches(Grid.from_sitk(small_phantom.mr))
    assert image.GetMetaData("SynthReg.Synthetic") == "CT"
    assert "NOT FOR DOSE CALCULATION" in image.GetMetaData("ITK_FileNotes")
    hu, mr = sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(small_phantom.mr)
    fat_low, fat_high, muscle_low, muscle_high = np.quantile(mr, (0.7, 0.85, 0.2, 0.3))
    assert -130 < np.median(hu[(mr > fat_low) & (mr < fat_high)]) < -50
    assert 0 < np.median(hu[(mr > muscle_low) & (mr < muscle_high)]) < 100


def test_ct_gives_mr_with_bright_fat(small_phantom, model):
    image = synthesize_image(small_phantom.ct, model)
    assert image.GetMetaData("SynthReg.Synthetic") == "MR"
    mr, hu = sitk.GetArrayFromImage(image), sitk.GetArrayFromImage(small_phantom.ct)
    assert np.median(mr[(hu > -130) & (hu < -60)]) > 2 * np.median(mr[(hu > 30) & (hu < 70)])


def test_axis_order_and_slab_size_do_not_change_result(small_phantom, model, monkeypatch):
    expected = sitk.DICOMOrient(synthesize_image(small_phantom.mr, model), "ASR")
    monkeypatch.setattr(synthesize, "_SLAB_VOXELS", 20_000)
    actual = synthesize_image(sitk.DICOMOrient(small_phantom.mr, "ASR"), model)
    assert np.abs(sitk.GetArrayFromImage(actual) - sitk.GetArrayFromImage(expected)).mean() < 2


def test_voxels_outside_field_of_view_are_air(small_phantom, model):
    array = sitk.GetArrayFromImage(small_phantom.mr).astype(np.float32)
    array[:, :, :12] = np.nan
    image = synthesize_image(replace_voxels(small_phantom.mr, array), model)
    assert np.all(sitk.GetArrayFromImage(image)[:, :, :12] == -1000)


@pytest.mark.parametrize(("modality", "contrast"), [("mr", "noise"), ("ct", "noise"), ("ct", "inverted")])
def test_scan_unlike_training_data_is_rejected_with_reason(small_phantom, model, modality, contrast):
    scan = getattr(small_phantom, modality)
    array = sitk.GetArrayFromImage(scan)
    noise = np.random.default_rng(0).uniform(array.min(), array.max(), array.shape)
    altered = replace_voxels(scan, noise if contrast == "noise" else array.max() - array)
    with pytest.raises(InputError, match=r"unlike the model's training data: .*\((minimum|maximum) "):
        synthesize_image(altered, model, modality=modality)


def test_mr_with_swapped_fat_and_muscle_is_rejected(small_phantom, model):
    array = sitk.GetArrayFromImage(small_phantom.mr)
    maximum = np.quantile(array, 0.99)
    body_mask = np.stack([ndimage.binary_fill_holes(plane > 0.1 * maximum) for plane in array])
    swapped = np.where(body_mask, (1.2 * maximum - array).clip(0), array)
    with pytest.raises(InputError, match="unlike the model's training data"):
        synthesize_image(replace_voxels(small_phantom.mr, swapped), model)


@pytest.mark.parametrize(
    ("statistic", "message"),
    [
        ({"correlation": 0.4}, "reconstruction of it is 0.40"),
        ({"error_ratio": 3.0}, "3.0 times its held-out error"),
        ({"bone_fraction": 0.4}, "40% of its tissue is classified as bone"),
        ({"subcutaneous_fat_fraction": 0.1}, "10% of the tissue under its skin"),
        ({"quartile_ratio": 1.2}, "quartile is 1.20 times"),
    ],
)
def test_each_statistic_alone_rejects_scan(statistic, message):
    typical = {"correlation": 0.9, "error_ratio": 1.2, "bone_fraction": 0.05}
    check_applicability("The scan", Applicability(**typical))
    with pytest.raises(InputError, match=message):
        check_applicability("The scan", Applicability(**typical | statistic))


@pytest.mark.parametrize(("radius_voxels", "shell_hu", "expected"), [(20, -100, 1), (20, 40, 0), (50, 40, None)])
def test_subcutaneous_fat_is_measured_only_under_visible_skin(model, radius_voxels, shell_hu, expected):
    depth_voxels = radius_voxels - np.hypot(*(np.indices((8, 60, 64))[1:] - 30))
    hu = np.select([depth_voxels > 5, depth_voxels > 0], [40, shell_hu], -1000)
    mr = np.where(depth_voxels > 0, 100, 0).astype(np.uint8)
    applicability = measure_mr_applicability(model, mr, np.float32(1), normalize_hu(hu), np.ones(mr.shape, bool))
    assert applicability.subcutaneous_fat_fraction == expected


def test_invalid_inputs_are_rejected(small_phantom, model):
    oversized = sitk.Image(small_phantom.mr)
    oversized.SetSpacing((40, 40, 40))
    volume = Volume.from_sitk(small_phantom.mr)
    for scan, keywords, message in (
        (small_phantom.mr[:, :, 5], {}, "is 2D"),
        (Scan(volume, "The PET", "other"), {}, "other than CT or MR"),
        (Scan(volume, "The MR", "mr"), {"modality": "ct"}, "has the DICOM modality MR"),
        (small_phantom.mr, {"modality": "pet"}, "Unknown modality"),
        (small_phantom.mr, {"model": None}, "model is None"),
        (oversized, {}, "too large for memory"),
    ):
        with pytest.raises(InputError, match=message):
            synthesize_image(scan, **{"model": model} | keywords)


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz", ".mha"])
def test_command_writes_and_prints_warning(small_phantom, tmp_path, capsys, suffix):
    scan, output = tmp_path / "mr.nrrd", tmp_path / f"synthetic{suffix}"
    sitk.WriteImage(small_phantom.mr, scan)
    assert run_command(scan, "--model", FORMAT_1_MODEL, "--output", output) == 0
    assert "NOT FOR DOSE CALCULATION" in capsys.readouterr().out
    image = sitk.ReadImage(output)
    assert "NOT FOR DOSE CALCULATION" in image.GetMetaData("ITK_FileNotes")
    assert Grid.from_sitk(image).matches(Grid.from_sitk(small_phantom.mr))


def test_command_replaces_only_an_output_and_only_with_overwrite(small_phantom, tmp_path, capsys):
    scan, model_path, output = tmp_path / "mr.nrrd", tmp_path / "model.nrrd", tmp_path / "synthetic.nrrd"
    sitk.WriteImage(small_phantom.mr, scan)
    shutil.copy(FORMAT_1_MODEL, model_path)
    output.write_text("previous")
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for arguments, message in (
        ((scan, "--overwrite"), "is an input"),
        ((model_path, "--overwrite"), "is an input"),
        ((output,), "already exists"),
        ((tmp_path,), "is a directory"),
        ((tmp_path / "synthetic.png",), "unsupported suffix"),
    ):
        assert run_command(scan, "--model", model_path, "--output", *arguments) == 1
        assert message in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == contents
    assert run_command(scan, "--model", model_path, "--output", output, "--overwrite") == 0
    assert sitk.ReadImage(output).GetSize() == small_phantom.mr.GetSize()


def test_command_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "SynthRegLib.cli", "synthesize", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--model" in process.stdout
    assert not {"numba", "SimpleITK", "numpy"} & set(process.stderr.split())
