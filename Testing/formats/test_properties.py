"""Seeded round-trip tests with random masks, and seeded fuzz tests of the file parsers."""

import tracemalloc

import numpy as np
import pytest
from pydicom import uid

from SynthRegLib import InputError
from SynthRegLib.contours.segment import Segment
from SynthRegLib.export.dicom.objects import export_dicom
from SynthRegLib.formats.landmarks import read_points
from SynthRegLib.formats.planar_contours import create_segment_from_contours
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments, write_segments
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from Testing.dicom_files import (
    make_circle_contour,
    make_enhanced_ct,
    make_slices,
    make_sphere_contours,
    save_dataset,
    write_rtstruct,
    write_series,
)
from Testing.formats.samples import have_same_voxels, make_forty_segments, make_noise_volume
from Testing.formats.test_landmarks import POINT_FILE_VARIANTS
from Testing.oblique import make_oblique_grid

GRID = make_oblique_grid((16, 14, 6))
FUZZ_ITERATIONS = 250
FUZZ_TOKENS = [
    b"-1",
    b"0",
    b"99999",
    b"1e30",
    b"nan",
    b"-inf",
    b"",
    b"\\",
    b",",
    b"\n",
    b'"',
    b"\xff\xff\xff\xff",
    b"\0\0",
]


@pytest.mark.parametrize("seed", range(12))
def test_random_masks_round_trip_exactly_in_each_format(tmp_path, seed):
    rng = np.random.default_rng(seed)
    grid = make_oblique_grid(
        rng.integers(5, 20, 3).tolist(), rng.uniform(0.4, 4, 3), rng.uniform(-3, 3, 3), rng.uniform(-900, 900, 3)
    )
    scan = read_scan(write_series(make_noise_volume(grid), tmp_path / "ct"))
    masks = [
        Volume(rng.random(grid.shape) < fraction, grid).crop_to_nonzero() for fraction in (0.005, 0.3, 0.6, 0.9, 1)
    ]
    segments = [Segment(name=str(index), mask=mask) for index, mask in enumerate(masks)]
    write_segments(segments, scan.volume.grid, tmp_path / "a.seg.nrrd")
    export_dicom(tmp_path, scan, read_scan(scan.volume), segments, Warp(), Warp(), scan.volume, seg=True)
    for name in ("a.seg.nrrd", "rtstruct.dcm", "seg.dcm"):
        loaded = read_segments(tmp_path / name, scan)
        assert [have_same_voxels(segment.mask, mask) for segment, mask in zip(loaded, masks, strict=True)] == [
            True
        ] * 5, name


def mutate_bytes(content, rng, max_offset):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        offset, token = rng.integers(min(max_offset, len(content))), FUZZ_TOKENS[rng.integers(len(FUZZ_TOKENS))]
        mutation_type = rng.integers(4)
        replacement = rng.bytes(1) if mutation_type == 0 else token
        content[offset : offset + (rng.integers(4) if mutation_type == 1 else len(replacement))] = replacement
    return bytes(content)


def fuzz_reader(path, read_file, max_offset=10**9):
    """Assert that each mutated copy of `path` is read or raises an `InputError` with its path, and that both occur."""
    original, rng, outcomes = path.read_bytes(), np.random.default_rng(0), set()
    for _ in range(FUZZ_ITERATIONS):
        path.write_bytes(mutate_bytes(original, rng, max_offset))
        try:
            result = read_file(path)
        except InputError as error:
            assert str(path.parent) in str(error)
            outcomes.add("rejected")
        else:
            for segment in result if isinstance(result, list) else ():
                assert segment.mask.array.shape == segment.mask.grid.shape
                assert np.isfinite(segment.mask.grid.index_to_lps).all()
                segment.name.encode()
            outcomes.add("read")
    assert outcomes == {"read", "rejected"}


@pytest.mark.parametrize("variant", ["spreadsheet", "fcsv in RAS", "json in LPS"])
def test_fuzzed_landmarks_parse_or_raise_input_error(tmp_path, variant):
    (tmp_path / "points").write_bytes(POINT_FILE_VARIANTS[variant].encode())
    fuzz_reader(tmp_path / "points", read_points)


def test_fuzzed_seg_nrrd_header_parses_or_raises_input_error(tmp_path):
    grid = make_oblique_grid()
    write_segments(make_forty_segments(grid)[:3], grid, tmp_path / "a.seg.nrrd")
    fuzz_reader(tmp_path / "a.seg.nrrd", read_segments, (tmp_path / "a.seg.nrrd").read_bytes().index(b"\n\n"))


@pytest.mark.parametrize("with_scan", [True, False])
def test_fuzzed_rtstruct_parses_or_raises_input_error(tmp_path, with_scan):
    scan = read_scan(write_series(make_noise_volume(GRID), tmp_path / "ct"))
    contours = [make_circle_contour(GRID, z_index, radius, 6) for z_index in (1, 2, 3) for radius in (6, 3)]
    path = write_rtstruct(tmp_path / "rs", {"a": contours}, scan.dicom.frame_uid)
    fuzz_reader(path, lambda path: read_segments(path, scan if with_scan else None))


def test_fuzzed_dicom_seg_parses_or_raises_input_error(tmp_path):
    scan = read_scan(write_series(make_noise_volume(GRID), tmp_path / "ct"))
    segment = Segment(name="a", mask=Volume(scan.volume.array > 0, GRID).crop((slice(1, 3), slice(2, 9), slice(3, 9))))
    export_dicom(tmp_path, scan, read_scan(scan.volume), [segment], Warp(), Warp(), scan.volume, seg=True)
    fuzz_reader(tmp_path / "seg.dcm", lambda path: read_segments(path, scan))


@pytest.mark.parametrize(
    "syntax", [None, uid.RLELossless, pytest.param(uid.JPEGLSLossless, marks=pytest.mark.slicer_python)]
)
def test_fuzzed_enhanced_ct_parses_or_raises_input_error(tmp_path, syntax):
    dataset = make_enhanced_ct(make_slices(Volume(make_noise_volume(GRID).array // 500, GRID)))
    save_dataset(dataset, tmp_path / "ct.dcm")
    if syntax:
        dataset.compress(syntax)
    fuzz_reader(save_dataset(dataset, tmp_path / "ct.dcm"), read_scan)


def test_create_segment_rejects_outlier_point_before_allocating():
    contours = make_sphere_contours(GRID, 6)
    contours[0][0] += 40_000 * (GRID.axes[:, 1] + GRID.axes[:, 2])
    tracemalloc.start()
    with pytest.raises(InputError, match="exceeds the limit"):
        create_segment_from_contours("a", contours, GRID)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1e7
