import gzip
import locale
import os
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk

from SynthRegLib import InputError, limits
from SynthRegLib.formats.images import read_transform, write_image, write_transform
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.grid.volume import Volume
from Testing.formats.samples import have_same_voxels, make_noise_volume
from Testing.oblique import make_oblique_grid

SCAN = make_noise_volume(make_oblique_grid())
OBLIQUE_FORMATS = ["nii", "nii.gz", "mha", "mhd", "nrrd", "nhdr", "hdr"]


def write_scan_file(directory, suffix, compressed=False, image=None):
    """Write `image`, and return the path to read and the path of the file that contains the voxel data."""
    path = directory / f"scan.{suffix}"
    sitk.WriteImage(SCAN.to_sitk() if image is None else image, path, compressed)
    return path, max(directory.iterdir(), key=lambda file: file.stat().st_size)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", OBLIQUE_FORMATS)
def test_read_scan_from_non_ascii_directory_preserves_voxels_and_geometry(tmp_path, suffix, compressed):
    directory = tmp_path / "Zoë 李"
    directory.mkdir()
    assert have_same_voxels(read_scan(write_scan_file(directory, suffix, compressed)[0]).volume, SCAN)


@pytest.mark.parametrize("retained_fraction", [0.02, 0.5, 0.99])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("suffix", [*OBLIQUE_FORMATS, "vtk", "gipl", "gipl.gz", "mrc", "tif", "png", "jpg", "bmp"])
def test_read_scan_with_truncated_file_names_path_in_error(tmp_path, suffix, compressed, retained_fraction):
    image_2d = sitk.GetImageFromArray(np.random.default_rng(0).integers(0, 255, (90, 80), np.uint8))
    path, data_path = write_scan_file(
        tmp_path, suffix, compressed, image_2d if suffix in ("png", "jpg", "bmp") else None
    )
    read_scan(path)
    os.truncate(data_path, int(retained_fraction * data_path.stat().st_size))
    with pytest.raises(InputError, match="is truncated") as error:
        read_scan(path)
    assert str(path) in str(error.value)


@pytest.mark.parametrize("suffix", ["nii.gz", "mha", "nrrd"])
def test_read_scan_rejects_bit_flip_in_compressed_data(tmp_path, suffix):
    path, _ = write_scan_file(tmp_path, suffix, True, make_noise_volume(make_oblique_grid((90, 80, 70))).to_sitk())
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x10
    path.write_bytes(content)
    with pytest.raises(InputError, match="truncated or damaged"):
        read_scan(path)


def test_read_scan_accepts_multi_member_gzip(tmp_path):
    content = write_scan_file(tmp_path, "nii")[0].read_bytes()
    (tmp_path / "parts.nii.gz").write_bytes(gzip.compress(content[:9000]) + gzip.compress(content[9000:]))
    assert have_same_voxels(read_scan(tmp_path / "parts.nii.gz").volume, SCAN)


def test_read_scan_does_not_copy_in_memory_image():
    image = SCAN.to_sitk()
    view = sitk.GetArrayViewFromImage(image)
    assert np.shares_memory(read_scan(image).volume.array, view)


@pytest.mark.parametrize("suffix", [None, "nii.gz", "nrrd", "mha"])
def test_read_scan_accepts_one_time_point_and_rejects_two(tmp_path, suffix):
    def make_source(time_point_count):
        image = sitk.JoinSeries([SCAN.to_sitk()] * time_point_count, 0, 2000)
        return write_scan_file(tmp_path, suffix, image=image)[0] if suffix else image

    assert have_same_voxels(read_scan(make_source(1)).volume, SCAN)
    with pytest.raises(InputError, match="2 time points"):
        read_scan(make_source(2))


def test_read_scan_converts_rgb_to_luma(tmp_path):
    grey = np.arange(120, dtype=np.uint8).reshape(10, 12)
    sitk.WriteImage(sitk.GetImageFromArray(np.stack([grey] * 3, axis=-1), isVector=True), tmp_path / "a.png")
    volume = read_scan(tmp_path / "a.png").volume
    assert volume.grid.dimension == 2
    np.testing.assert_allclose(volume.array[0], grey, atol=1e-3)


def test_read_scan_converts_axial_slice_with_invalid_thickness_to_2d():
    image = make_noise_volume(make_oblique_grid((20, 18, 1), (1.1, 1.4, 1000), (0, 0, 0.3))).to_sitk()
    image_2d = read_scan(image).volume.to_sitk()
    np.testing.assert_allclose(
        image_2d.TransformIndexToPhysicalPoint((3, 4)), image.TransformIndexToPhysicalPoint((3, 4, 0))[:2]
    )


@pytest.mark.parametrize(
    ("array", "expected_message"),
    [
        (np.full((5, 6, 7), 3.0), "constant"),
        (np.full((5, 6, 7), np.nan), "constant"),
        (np.where(np.arange(210).reshape(5, 6, 7) % 2, np.nan, 1), "constant"),
        (np.arange(84.0).reshape(2, 6, 7), "too thin"),
        (np.ones((5, 6, 7), np.complex64), "real numbers"),
    ],
)
def test_read_scan_rejects_constant_thin_or_complex_image(array, expected_message):
    with pytest.raises(InputError, match=f"The MR .*{expected_message}"):
        read_scan(sitk.GetImageFromArray(array), "MR")


def test_read_scan_with_unreadable_path_reports_cause(tmp_path):
    (tmp_path / "empty.nii").touch()
    (tmp_path / "directory").mkdir()
    (tmp_path / "notes.txt").write_text("not an image")
    expected_messages = {
        "none.nii": "does not exist",
        "empty.nii": "empty file",
        "directory": "no DICOM",
        "notes.txt": "not an image",
    }
    for name, expected_message in expected_messages.items():
        with pytest.raises(InputError, match=f"{name}.* {expected_message}"):
            read_scan(tmp_path / name)


def write_file_with_header(directory, suffix, size, spacing):
    path = directory / f"header.{suffix}"
    if suffix == "nii":
        image = make_noise_volume(make_oblique_grid(angles=(0, 0, 0))).to_sitk()
        content = bytearray(write_scan_file(directory, "nii", image=image)[0].read_bytes())
        struct.pack_into("<3h", content, 42, *[min(size, 32767)] * 3)
        struct.pack_into("<3f", content, 80, *[spacing] * 3)
        struct.pack_into("<h", content, 254, 0)
        path.write_bytes(content)
    elif suffix == "mha":
        fields = f"NDims = 3\nDimSize = {size} {size} {size}\nElementSpacing = {spacing} 1 1\nElementType = MET_DOUBLE"
        path.write_text(f"ObjectType = Image\n{fields}\nElementDataFile = LOCAL\n" + "12345678" * 999)
    else:
        fields = f"sizes: {size} {size} {size}\nspace: LPS\nspace directions: ({spacing},0,0) (0,1,0) (0,0,1)"
        path.write_text(
            f"NRRD0004\ntype: double\ndimension: 3\n{fields}\nendian: little\nencoding: raw\n\n" + "12345678" * 999
        )
    return path


@pytest.mark.parametrize("suffix", ["nii", "mha", "nrrd"])
@pytest.mark.parametrize(
    ("size", "spacing", "expected_message"),
    [
        (100_000, 1, "limit of 2,000,000,000"),
        (8, 0, "0.001 to 100 mm"),
        (8, 1e6, "0.001 to 100 mm"),
        (1200, 1, "is truncated"),
    ],
)
def test_read_scan_rejects_invalid_header_before_reading_voxels(
    tmp_path, monkeypatch, suffix, size, spacing, expected_message
):
    path = write_file_with_header(tmp_path, suffix, size, spacing)
    monkeypatch.setattr(sitk.ImageFileReader, "Execute", lambda self: pytest.fail("voxels were allocated"))
    monkeypatch.setattr("SynthRegLib.formats.nifti.array_from_file", lambda *_, **__: pytest.fail("voxels were read"))
    with pytest.raises(InputError, match=expected_message):
        read_scan(path)


def test_check_grid_accepts_large_ct_and_rejects_excessive_extent():
    max_grid = make_oblique_grid().make_subgrid(0, (1000, 1024, 1024))
    limits.check_grid("The CT", max_grid)
    with pytest.raises(InputError, match="limit of 5,000 mm"):
        limits.check_grid("The CT", max_grid.make_subgrid(0, max_grid.shape, 10))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "int16", "uint32", "int64", "float32", "float64"])
@pytest.mark.parametrize("name", ["a.nrrd", "a.nii.gz"])
def test_write_image_pads_cropped_volume_to_grid(tmp_path, dtype, name):
    cropped = SCAN.with_array((SCAN.array % 100).astype(dtype)).crop((slice(3, 9), slice(2, 20), slice(5, 11)))
    write_image(cropped, tmp_path / name, SCAN.grid, fill=1)
    assert have_same_voxels(Volume.from_sitk(sitk.ReadImage(tmp_path / name)), cropped.pad_or_crop(SCAN.grid, 1))


def test_write_image_nrrd_has_valid_gzip_stream_and_custom_fields(tmp_path):
    write_image(SCAN, tmp_path / "a.nrrd", fields={"Verdict": "two\nlines"})
    assert gzip.decompress((tmp_path / "a.nrrd").read_bytes().split(b"\n\n", 1)[1]) == SCAN.array.tobytes()
    assert sitk.ReadImage(tmp_path / "a.nrrd").GetMetaData("Verdict") == "two\nlines"


def test_write_image_preserves_2d_dimension(tmp_path):
    volume_2d = Volume.from_sitk(SCAN.to_sitk()[:, :, 0])
    write_image(volume_2d, tmp_path / "a.nrrd")
    loaded = Volume.from_sitk(sitk.ReadImage(tmp_path / "a.nrrd"))
    assert loaded.grid.dimension == 2
    assert have_same_voxels(loaded, volume_2d)


@pytest.fixture
def set_decimal_comma_locale(tmp_path, monkeypatch):
    if not shutil.which("localedef") or sys.platform != "linux":
        pytest.skip("needs localedef")
    symbols = "".join(f"<U{code:04X}> \\x{code:02x}\n" for code in range(128))
    (tmp_path / "map").write_text(f"<code_set_name> ANSI_X3.4-1968\nCHARMAP\n{symbols}END CHARMAP\n")
    (tmp_path / "source").write_text('LC_NUMERIC\ndecimal_point ","\nthousands_sep "."\ngrouping 3;3\nEND LC_NUMERIC\n')
    command = ["localedef", "-c", "-f", tmp_path / "map", "-i", tmp_path / "source", tmp_path / "comma"]
    subprocess.run(command, capture_output=True, check=False)
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    yield lambda: locale.setlocale(locale.LC_NUMERIC, "comma")
    locale.setlocale(locale.LC_NUMERIC, "C")


@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
def test_read_and_write_are_unaffected_by_decimal_comma_locale(tmp_path, set_decimal_comma_locale, suffix):
    sitk.WriteImage(SCAN.to_sitk(), tmp_path / f"before.{suffix}")
    set_decimal_comma_locale()
    write_image(SCAN, tmp_path / "Zoë 李" / f"during.{suffix}")
    write_transform(sitk.TranslationTransform(3, (1.5, 2.25, -3.5)), tmp_path / "Zoë 李" / "t.h5")
    for path in (tmp_path / f"before.{suffix}", tmp_path / "Zoë 李" / f"during.{suffix}"):
        assert have_same_voxels(read_scan(path).volume, SCAN)
    assert read_transform(tmp_path / "Zoë 李" / "t.h5").GetParameters() == (1.5, 2.25, -3.5)
    assert locale.localeconv()["decimal_point"] == ","
