"""Tests for the geometry, units and intensity scaling in NIfTI, Analyze, NRRD and MetaImage headers."""

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk

from SynthRegLib import InputError, register
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments
from SynthRegLib.grid.geometry import PATIENT_AXES, RAS_TO_LPS, Grid
from SynthRegLib.grid.volume import Volume
from Testing.formats.samples import compute_centroid, have_same_voxels, make_noise_volume
from Testing.oblique import make_ball, make_oblique_grid

GRID = make_oblique_grid()
SCAN, BALL = make_noise_volume(GRID), make_ball(GRID, GRID.centre + 3, 8)
TRANSLATED_GRID = GRID.make_subgrid((1, -3, 4), GRID.shape)


def get_affine(grid):
    return RAS_TO_LPS @ grid.index_to_lps @ PATIENT_AXES


def write_nifti(path, array, sform=None, qform=None, image_class=nibabel.Nifti1Image, unit="mm", dtype=None):
    image = image_class(array.T.astype(np.uint8) if array.dtype == bool else array.T, None, dtype=dtype)
    scale = np.diag([*[{"mm": 1, "meter": 1e-3, "micron": 1e3}[unit]] * 3, 1])
    image.header.set_qform(scale @ get_affine(qform or sform), int(qform is not None))
    image.header.set_sform(scale @ get_affine(sform or qform), 2 * (sform is not None))
    image.header.set_xyzt_units(unit, "sec")
    nibabel.save(image, path)
    return path


def write_nrrd(path, fields, matrix):
    x, y, z, origin = (f"({','.join(map(str, column))})" for column in matrix[:3].T)
    header = f"NRRD0004\ntype: short\ndimension: 3\nsizes: 37 31 19\nendian: little\nencoding: raw\n{fields}\n"
    path.write_bytes(
        f"{header}space directions: {x} {y} {z}\nspace origin: {origin}\n\n".encode() + SCAN.array.tobytes()
    )
    return path


def write_metaimage(path, fields):
    header = f"ObjectType = Image\nNDims = 3\nDimSize = 37 31 19\n{fields}\nElementType = MET_SHORT\n"
    path.write_bytes(f"{header}ElementDataFile = LOCAL\n".encode() + SCAN.array.tobytes())
    return path


@pytest.mark.parametrize("unit", ["mm", "meter", "micron"])
@pytest.mark.parametrize("form", ["sform", "qform"])
@pytest.mark.parametrize(
    ("name", "image_class"),
    [
        ("a.nii", nibabel.Nifti2Image),
        ("a.nii.gz", nibabel.Nifti1Image),
        ("a.img.gz", nibabel.Nifti1Pair),
        ("a.hdr", nibabel.Nifti2Pair),
    ],
)
def test_read_nifti_with_any_layout_and_unit_returns_same_volume(tmp_path, name, image_class, form, unit):
    scan = read_scan(write_nifti(tmp_path / name, SCAN.array, image_class=image_class, unit=unit, **{form: GRID}))
    assert have_same_voxels(scan.volume, SCAN)
    assert not scan.notes


def test_read_nifti_big_endian_applies_slope_and_intercept(tmp_path):
    image = nibabel.Nifti1Image(SCAN.array.T, get_affine(GRID), nibabel.Nifti1Header(endianness=">"), dtype="int16")
    image.header.set_slope_inter(0.5, -7)
    image.to_filename(tmp_path / "a.nii")
    assert have_same_voxels(read_scan(tmp_path / "a.nii").volume, SCAN.with_array(SCAN.array / 2 - 7))


@pytest.mark.parametrize("names", [("a.nii", "a.nii.gz"), ("a.hdr", "a.hdr.gz"), ("a.img", "a.img.gz")])
def test_read_nifti_distinguishes_gzipped_and_plain_files_with_same_stem(tmp_path, names):
    paths = [write_nifti(tmp_path / name, make_noise_volume(GRID, seed).array, GRID) for seed, name in enumerate(names)]
    assert all(
        have_same_voxels(read_scan(path).volume, make_noise_volume(GRID, seed)) for seed, path in enumerate(paths)
    )


def test_read_analyze_uses_spm_geometry_and_aligns_itk_masks(tmp_path):
    for name, array in (("scan", SCAN.array), ("mask", BALL.array.astype(np.uint8))):
        nibabel.AnalyzeImage(array.T, np.diag([1.1, 1.4, 2.3, 1])).to_filename(tmp_path / f"{name}.hdr")
        sitk.WriteImage(sitk.ReadImage(tmp_path / f"{name}.hdr"), tmp_path / f"{name}.nrrd")
    scan = read_scan(tmp_path / "scan.hdr")
    np.testing.assert_allclose(scan.volume.grid.get_physical_points((10, 16, 19)), (1.1, -1.4, 2.3), atol=1e-4)
    assert "left-right orientation" in scan.notes[0]
    for scan_suffix, mask_suffix in (("hdr", "hdr"), ("hdr", "nrrd"), ("nrrd", "hdr")):
        scan = read_scan(tmp_path / f"scan.{scan_suffix}")
        (segment,) = read_segments(tmp_path / f"mask.{mask_suffix}", scan)
        assert have_same_voxels(segment.mask, scan.volume.with_array(BALL.array).crop_to_nonzero())


def test_read_analyze_rejects_nonzero_orient_code(tmp_path):
    image = nibabel.AnalyzeImage(SCAN.array.T, np.eye(4))
    image.header["orient"] = b"\2"
    image.to_filename(tmp_path / "a.hdr")
    with pytest.raises(InputError, match="orient code"):
        read_scan(tmp_path / "a.hdr")


def test_read_analyze_uses_affine_from_spm_mat_file(tmp_path):
    nibabel.Spm2AnalyzeImage(SCAN.array.T, get_affine(GRID)).to_filename(tmp_path / "a.img")
    assert have_same_voxels(read_scan(tmp_path / "a.img").volume, SCAN)


@pytest.mark.parametrize(
    "mask_forms", [(GRID, None), (GRID, TRANSLATED_GRID), (None, TRANSLATED_GRID), (TRANSLATED_GRID, TRANSLATED_GRID)]
)
def test_read_segments_aligns_mask_when_scan_sform_and_qform_differ(tmp_path, mask_forms):
    scan = read_scan(write_nifti(tmp_path / "scan.nii", SCAN.array, GRID, TRANSLATED_GRID))
    (segment,) = read_segments(write_nifti(tmp_path / "mask.nii", BALL.array, *mask_forms), scan)
    assert have_same_voxels(scan.volume, SCAN)
    assert have_same_voxels(segment.mask, BALL.crop_to_nonzero())
    assert "sform and a qform" in scan.notes[0]


def test_read_segments_rejects_mask_aligned_only_by_qform(tmp_path):
    with pytest.raises(InputError, match="sform and a qform"):
        read_segments(write_nifti(tmp_path / "mask.nii", BALL.array, TRANSLATED_GRID, GRID), read_scan(SCAN))


@pytest.mark.parametrize("suffix", ["nii", "nrrd", "mha"])
@pytest.mark.parametrize(("axes", "shear"), [((1, 0), 0.6), ((2, 1), -0.3), ((0, 2), 0.1), ((2, 1), 3e-4)])
def test_read_sheared_scan_and_labels_preserves_physical_positions(tmp_path, suffix, axes, shear):
    shear_matrix = np.eye(4)
    shear_matrix[axes] = shear
    grid = Grid(GRID.shape, GRID.index_to_lps @ shear_matrix)
    blob_centre = np.add(grid.centre, (2, -1, 3))
    blob = np.exp(-0.5 * (np.linalg.norm(grid.get_voxel_centres() - blob_centre, axis=-1) / 3.5) ** 2)
    scan_path, labels_path = tmp_path / f"scan.{suffix}", tmp_path / f"labels.{suffix}"
    for path, array in ((scan_path, (3000 * blob).astype(np.int16)), (labels_path, (blob > 0.05) * np.uint8(10))):
        if suffix == "nii":
            write_nifti(path, array, grid, grid)
        else:
            sitk.WriteImage(Volume(array, grid).to_sitk(), path)
    scan = read_scan(scan_path)
    np.testing.assert_allclose(scan.volume.grid.axes.T @ scan.volume.grid.axes, np.eye(3), atol=1e-5)
    assert bool(scan.notes) == (abs(shear) > 0.01)
    assert np.linalg.norm(compute_centroid(scan.volume) - blob_centre) < 0.05
    assert np.unique(read_scan(labels_path).volume.array).tolist() == [0, 10]
    result = register(scan_path, scan_path, contours=labels_path, start=sitk.TranslationTransform(3))
    assert np.linalg.norm(compute_centroid(result.segments[0].mask) - blob_centre) < 0.3


@pytest.mark.parametrize(
    ("fields", "factors"),
    [
        ('space: LPS\nspace units: "cm" "cm" "cm"', (0.1, 0.1, 0.1)),
        ('space: RAS\nspace units: "m" "mm" "microns"', (-1e-3, -1, 1e3)),
        ("space: left-anterior-superior", (1, -1, 1)),
        ("space: scanner-xyz", (1, 1, 1)),
    ],
)
def test_read_nrrd_converts_space_and_units_to_lps_mm(tmp_path, fields, factors):
    scan = read_scan(write_nrrd(tmp_path / "a.nrrd", fields, np.diag([*factors, 1]) @ GRID.index_to_lps @ PATIENT_AXES))
    assert have_same_voxels(scan.volume, SCAN)
    assert bool(scan.notes) == ("scanner" in fields)


def test_read_nrrd_with_time_axis_converts_ras_to_lps(tmp_path):
    x, y, z, origin = (f"({','.join(map(str, column))},0)" for column in get_affine(GRID)[:3].T)
    header = (
        "NRRD0004\ntype: short\ndimension: 4\nsizes: 37 31 19 1\nendian: little\nencoding: raw\nspace: RAST\n"
        f'space directions: {x} {y} {z} (0,0,0,1)\nspace origin: {origin}\nspace units: "mm" "mm" "mm" "s"\n\n'
    )
    (tmp_path / "a.nrrd").write_bytes(header.encode() + SCAN.array.tobytes())
    assert have_same_voxels(read_scan(tmp_path / "a.nrrd").volume, SCAN)


def test_read_nrrd_with_unknown_unit_names_it_in_error(tmp_path):
    with pytest.raises(InputError, match="unit 'ft'"):
        read_scan(write_nrrd(tmp_path / "a.nrrd", 'space: LPS\nspace units: "ft" "ft" "ft"', np.eye(4)))


def test_read_metaimage_applies_units_and_intensity_function(tmp_path):
    fields = "DistanceUnits = cm\nOffset = 1 2 3\nElementSpacing = 0.1 0.2 0.3\nElementToIntensityFunctionOffset = -24"
    volume = read_scan(write_metaimage(tmp_path / "a.mha", fields)).volume
    np.testing.assert_allclose(volume.grid.get_physical_points((1, 1, 1)), (11, 22, 33))
    assert np.array_equal(volume.array, SCAN.array - 24)


def test_read_metaimage_reports_orientation_without_matching_matrix(tmp_path):
    with pytest.raises(InputError, match="AnatomicalOrientation = LPI"):
        read_scan(write_metaimage(tmp_path / "a.mha", "AnatomicalOrientation = LPI"))
    fields = "TransformMatrix = 1 0 0 0 1 0 0 0 1\nAnatomicalOrientation = LPI"
    assert "TransformMatrix that contradicts" in read_scan(write_metaimage(tmp_path / "a.mha", fields)).notes[0]
    for angles in ((0, 0, 0), (1.5, 0.2, 0), (0.3, 3, 1.4), (0.7, 0.7, 0.7)):
        sitk.WriteImage(make_noise_volume(make_oblique_grid(angles=angles)).to_sitk(), tmp_path / "b.mha")
        assert not read_scan(tmp_path / "b.mha").notes


@pytest.mark.parametrize(("dtype", "label"), [("uint8", 2), ("uint8", 104), ("int16", 7)])
def test_read_segments_restores_labels_quantized_with_slope(tmp_path, dtype, label):
    labels = BALL.array.astype(float)
    labels[:2, :3, :3] = label
    first, second = read_segments(write_nifti(tmp_path / "a.nii", labels, GRID, dtype=dtype), read_scan(SCAN))
    assert (first.name, second.name) == ("Label 1", f"Label {label}")
    assert have_same_voxels(first.mask, BALL.crop_to_nonzero())
