import os
import shutil
import tempfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from SynthRegLib import InputError
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.grid.volume import Volume
from SynthRegLib.patient_identity import check_same_patient
from Testing.dicom_files import make_enhanced_ct, make_slices, save_dataset, save_datasets, write_rtstruct, write_series
from Testing.formats.samples import compute_centroid, have_same_voxels, make_noise_volume
from Testing.oblique import make_oblique_grid

GRID = make_oblique_grid((24, 20, 9))
CT = make_noise_volume(GRID)


def test_read_scan_assembles_shuffled_nested_files_and_ignores_unrelated_files(tmp_path):
    slices = make_slices(CT)
    for number, index in enumerate(np.random.default_rng(0).permutation(len(slices))):
        slices[index].InstanceNumber = number
        path = save_dataset(slices[index], tmp_path / "Zoë 李" / f"part{number % 3}" / f"IM{number}")
    shutil.copy(path, tmp_path / "duplicate")
    (tmp_path / "notes.txt").write_text("hello")
    (tmp_path / "empty").touch()
    write_rtstruct(tmp_path / "RS", {"a": []}, "1.2")
    write_series(
        make_noise_volume(make_oblique_grid((8, 8, 2))),
        tmp_path / "scout",
        ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"],
    )
    scan = read_scan(tmp_path)
    assert have_same_voxels(scan.volume, CT)
    assert (scan.modality, scan.notes, len(scan.files)) == ("ct", (), 9)
    assert [image.instance_uid for image in scan.dicom.slices] == [image.SOPInstanceUID for image in slices]


def test_read_scan_with_multiple_series_lists_them_and_accepts_each_selector(tmp_path):
    mr_slices = make_slices(make_noise_volume(GRID, 1), "MR", SeriesNumber=7, SeriesDescription="T2 axial")
    save_datasets(make_slices(CT), tmp_path, "a")
    save_datasets(mr_slices, tmp_path, "b")
    with pytest.raises(
        InputError, match=r"(?s)2 series.*--moving-series.*series 2: CT.*series 7: MR 'T2 axial', 9 slices"
    ):
        read_scan(tmp_path)
    scans = [read_scan(tmp_path, series=selector) for selector in ("7", "t2 axial", mr_slices[0].SeriesInstanceUID)]
    scans += [read_scan(tmp_path / "b004.dcm"), read_scan(list(tmp_path.glob("b*")))]
    assert all(have_same_voxels(scan.volume, make_noise_volume(GRID, 1)) for scan in scans)
    with pytest.raises(InputError, match=r"(?s)no series '9'.*series 7"):
        read_scan(tmp_path, series="9")


@pytest.mark.parametrize("tags", [{"EchoTime": 80}, {}])
def test_read_scan_splits_echoes_or_phases_of_one_series(tmp_path, tags):
    first = make_slices(CT, "MR")
    second = make_slices(make_noise_volume(GRID, 1), "MR", SeriesInstanceUID=first[0].SeriesInstanceUID, **tags)
    for image in second:
        image.InstanceNumber += 100
    save_datasets(second + first, tmp_path)
    with pytest.raises(InputError, match=r"(?s)series 2\.1.*series 2\.2"):
        read_scan(tmp_path)
    assert have_same_voxels(read_scan(tmp_path, series="2.2").volume, make_noise_volume(GRID, 1))


UNIFORM_OFFSETS_MM = np.arange(24) * 3.0


@pytest.mark.parametrize(
    ("offsets_mm", "tilt_degrees"),
    [
        (np.r_[UNIFORM_OFFSETS_MM[:8], 21 + 2 * UNIFORM_OFFSETS_MM[1:10]], 0),
        (np.r_[UNIFORM_OFFSETS_MM[:8] * 2.5 / 3, 17.5 + UNIFORM_OFFSETS_MM[1:19]], 0),
        (np.delete(UNIFORM_OFFSETS_MM, 5), 0),
        (np.delete(UNIFORM_OFFSETS_MM, 14), 0),
        (UNIFORM_OFFSETS_MM, 20),
        (np.delete(UNIFORM_OFFSETS_MM, 5), -12),
    ],
    ids=["3 then 6 mm", "2.5 then 3 mm", "slice missing", "marker's slice missing", "tilt", "tilt and slice missing"],
)
def test_read_scan_with_irregular_or_tilted_slices_preserves_marker_position(tmp_path, offsets_mm, tilt_degrees):
    plane = make_oblique_grid((48, 56, 1))
    table_direction = plane.axes[:, 0] + np.tan(np.radians(tilt_degrees)) * plane.axes[:, 1]
    translations = offsets_mm[:, None] * table_direction
    marker = plane.centre + 42 * table_direction + (1.3, -0.7, 0.4)
    distances = np.linalg.norm(plane.get_voxel_centres() + translations[:, None, None] - marker, axis=-1)
    volume = Volume(3000 * np.exp(-0.5 * (distances / 6) ** 2), plane.make_subgrid(0, distances.shape))
    scan = read_scan(write_series(volume, tmp_path, positions=plane.get_physical_points((0, 0, 0)) + translations))
    assert np.linalg.norm(compute_centroid(scan.volume) - marker) < 0.1
    np.testing.assert_allclose(scan.volume.grid.axes, plane.axes, atol=1e-6)
    assert scan.notes


def test_read_scan_with_rounded_positions_does_not_resample(tmp_path):
    volume = make_noise_volume(make_oblique_grid((24, 20, 9), (1, 1, 0.625), (0, 0, 0)))
    positions = [volume.grid.get_physical_points((z, 0, 0)).round(1) for z in range(9)]
    assert np.array_equal(read_scan(write_series(volume, tmp_path, positions=positions)).volume.array, volume.array)


def test_read_scan_rejects_large_slice_gap(tmp_path):
    slices = make_slices(make_noise_volume(make_oblique_grid((8, 8, 30))))
    with pytest.raises(InputError, match="gap of 37 mm"):
        read_scan(save_datasets(slices[:5] + slices[20:], tmp_path))


@pytest.mark.parametrize(
    "syntax", [uid.ImplicitVRLittleEndian, uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian]
)
def test_read_scan_decodes_uncompressed_transfer_syntaxes(tmp_path, syntax):
    slices = make_slices(CT)
    for image in slices if not syntax.is_little_endian else ():
        image.PixelData = np.frombuffer(image.PixelData, "<i2").byteswap().tobytes()
    assert have_same_voxels(read_scan(save_datasets(slices, tmp_path, syntax=syntax)).volume, CT)


def test_read_scan_accepts_files_without_preamble(tmp_path):
    for number, image in enumerate(make_slices(CT)):
        image.save_as(tmp_path / str(number), implicit_vr=True)
    assert have_same_voxels(read_scan(tmp_path).volume, CT)


@pytest.mark.parametrize(
    "syntax", [None, uid.RLELossless, pytest.param(uid.JPEGLSLossless, marks=pytest.mark.slicer_python)]
)
@pytest.mark.parametrize("is_multi_frame", [False, True])
def test_read_scan_decodes_compressed_and_enhanced_objects(tmp_path, monkeypatch, syntax, is_multi_frame):
    volume = CT.with_array(CT.array // 50 - 1030)
    slices = make_slices(volume)[::-1]
    for number, image in enumerate([make_enhanced_ct(slices)] if is_multi_frame else slices):
        save_dataset(image, tmp_path / str(number))
        if syntax:
            image.compress(syntax)
            save_dataset(image, tmp_path / str(number))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    scan = read_scan(tmp_path / "0")
    assert have_same_voxels(scan.volume, volume)
    assert scan.dicom.slices[0].frame_number == (9 if is_multi_frame else None)
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize(("codec", "syntax"), [("JPEG", uid.JPEGLosslessSV1), ("JPEG2000", uid.JPEG2000Lossless)])
def test_read_scan_decodes_lossless_jpeg_and_jpeg_2000(tmp_path, codec, syntax):
    volume = make_noise_volume(make_oblique_grid((70, 64, 4)))
    for number, image in enumerate(make_slices(volume)):
        path, writer = tmp_path / f"{number}.dcm", sitk.ImageFileWriter()
        writer.SetCompressor(codec)
        writer.Execute(sitk.GetImageFromArray(volume.array[number] + np.int16(1024)), str(path), True, -1)
        compressed = pydicom.dcmread(path)
        assert compressed.file_meta.TransferSyntaxUID == syntax
        image["PixelData"] = compressed["PixelData"]
        save_dataset(image, path, syntax)
    assert have_same_voxels(read_scan(tmp_path).volume, volume)


def test_read_scan_applies_fractional_rescale_and_masks_unused_bits(tmp_path):
    slices = make_slices(CT, BitsStored=13, HighBit=12)
    slices[4].RescaleSlope = 0.5
    slices[2].PixelData = (np.frombuffer(slices[2].PixelData, "<u2") | 0x8000).tobytes()
    expected = CT.array.astype(float)
    expected[4] = (expected[4] + 1024) / 2 - 1024
    assert np.array_equal(read_scan(save_datasets(slices, tmp_path)).volume.array, expected)


@pytest.mark.parametrize("index", [0, 4, 8])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_read_scan_with_truncated_slice_raises_error_with_file_name(tmp_path, index, is_compressed):
    path = write_series(CT, tmp_path) / f"00{index}.dcm"
    if is_compressed:
        dataset = pydicom.dcmread(path)
        dataset.compress(uid.RLELossless)
        dataset.save_as(path)
    for size in range(path.stat().st_size - 9, 132, -37):
        os.truncate(path, size)
        with pytest.raises(InputError, match=rf"00{index}\.dcm is truncated"):
            read_scan(tmp_path)


@pytest.mark.parametrize(
    ("tags", "expected_message"),
    [
        ({"Rows": 60_000, "Columns": 60_000}, "limit of 2,000,000,000"),
        ({"Rows": 3000, "Columns": 3000}, "truncated"),
        ({"PixelSpacing": [0, 1]}, "0.001 to 100 mm"),
        ({"PixelSpacing": [1e6, 1]}, "0.001 to 100 mm"),
        ({"ImageOrientationPatient": [0] * 6}, "orientation"),
        ({"SamplesPerPixel": 3}, "colour"),
    ],
)
def test_read_scan_rejects_invalid_tag_values(tmp_path, tags, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_scan(write_series(CT, tmp_path, **tags))


def test_check_same_patient_rejects_different_ids_without_disclosing_them(tmp_path):
    patient_ids = ("ID-123", "ID-123 ", "ID-456")
    ct, same_patient, other_patient = (
        read_scan(write_series(CT, tmp_path / str(index), PatientID=patient_id))
        for index, patient_id in enumerate(patient_ids)
    )
    check_same_patient([scan.labelled_identity for scan in (ct, same_patient, read_scan(CT))])
    with pytest.raises(InputError, match=r"different patients.*--allow-different-patients") as error:
        check_same_patient([ct.labelled_identity, other_patient.labelled_identity])
    assert "ID-" not in str(error.value)
