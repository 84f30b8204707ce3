"""Concatenations, interleaved acquisitions, transfer syntaxes and SEG encodings."""

import base64
import struct

import numpy as np
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from SynthRegLib import InputError
from SynthRegLib.formats.scans import read_scan
from SynthRegLib.formats.segmentations import read_segments
from SynthRegLib.grid.volume import Volume
from Testing.dicom_files import make_dataset, make_enhanced_ct, make_slices, save_dataset, save_datasets, write_series
from Testing.formats.samples import have_same_voxels, make_noise_volume
from Testing.oblique import make_ball, make_oblique_grid

GRID = make_oblique_grid((21, 19, 12))
CT, BALL = make_noise_volume(GRID), make_ball(GRID, GRID.centre, 8)
QUADRANTS = np.kron([[-1000, -40], [70, 1500]], np.ones((8, 8), int))
JPEG_LS_QUADRANTS = {  # encoded by CharLS; the keys are (bits stored, error bound)
    (16, 0): (
        "/9j/9wALEAAQABABAREA//gADQH//wASAEMBFABA/9oACAEBAAAAAD50AIAgCAQCAQAAA/4FAoFAoFAoFAD7AD9QB4gDpAOEAwgG"
        "EAgRbgoKAgICAgB6yAgICAgICAgCcBwgMIDCAwgMIDCAgP/Z"
    ),
    (16, 2): (
        "/9j/9wALEAAQABABAREA//gADQH//wAYAE0BIgBA/9oACAEBAAIAADIQCAgIECBAAD+BAgQoIIIB9gH6gPEB0gcIGEDCCDWwQRQQ"
        "QQDeQQQQhCEBODhBhBhBhBhDCED/2Q=="
    ),
    (12, 0): (
        "/9j/9wALDAAQABABAREA/9oACAEBAAAAAAAAAACdAgghCEAAAAAAXfoKCgoKCgoKB9gfqDxB0hwhhDCECLcFCgQIECAAAbIECBAg"
        "QIEE44RhGEYRhGEQ/9k="
    ),
    (12, 2): ("/9j/9wALDAAQABABAREA/9oACAEBAAIAAAAAACEIiSQAAAAACv0EEEUIQh9h+o8R0nCYTCgK2EJQhCAAOQhCERETuFhYWFhwwP/Z"),
}


def set_concatenation_attributes(parts, has_total=True):
    for index, part in enumerate(parts):
        part.ConcatenationUID, part.InConcatenationNumber = "2.25.7", index + 1
        part.ConcatenationFrameOffsetNumber = index * part.NumberOfFrames
        if has_total:
            part.InConcatenationTotalNumber = len(parts)
    return parts


def create_seg(array, start=0, **tags):
    slices = make_slices(CT)[start : start + len(array)]
    seg = make_enhanced_ct(slices)
    seg.update(make_dataset(SOPClassUID=uid.SegmentationStorage, Modality="SEG", SegmentationType="FRACTIONAL"))
    seg.update(make_dataset(BitsAllocated=8, BitsStored=8, HighBit=7, PixelRepresentation=0))
    seg.SegmentSequence = [make_dataset(SegmentNumber=1, SegmentLabel="Tumour")]
    seg.SharedFunctionalGroupsSequence[0].SegmentIdentificationSequence = [make_dataset(ReferencedSegmentNumber=1)]
    seg.PixelData = array.astype(np.uint8).tobytes()
    seg.update(make_dataset(**tags))
    return seg


def read_seg_mask(path):
    (segment,) = read_segments(path, read_scan(CT))
    return segment.mask


@pytest.mark.parametrize(("has_total", "missing_index"), [(True, 2), (True, 1), (False, 0)])
def test_read_scan_reads_complete_concatenation_and_rejects_incomplete(tmp_path, has_total, missing_index):
    slices = make_slices(CT)
    save_datasets(
        set_concatenation_attributes([make_enhanced_ct(slices[start : start + 4]) for start in (0, 4, 8)], has_total),
        tmp_path,
    )
    assert all(have_same_voxels(read_scan(source).volume, CT) for source in (tmp_path, tmp_path / "001.dcm"))
    (tmp_path / f"00{missing_index}.dcm").unlink()
    for source in (tmp_path, next(tmp_path.iterdir())):
        with pytest.raises(InputError, match=r"2 of .*3 files of a multi-frame concatenation"):
            read_scan(source)


def test_read_seg_reads_all_concatenation_parts(tmp_path):
    save_datasets(
        set_concatenation_attributes([create_seg(BALL.array[start : start + 6], start) for start in (0, 6)]), tmp_path
    )
    assert have_same_voxels(read_seg_mask(tmp_path / "001.dcm"), BALL.crop_to_nonzero())


def create_smooth_volume(translation_mm=0):
    x, y, z = np.moveaxis(GRID.get_voxel_centres(), -1, 0)
    return Volume(np.rint(500 + 200 * np.sin((x + translation_mm) / 4) * np.cos(y / 5) + 50 * np.sin(z / 7)), GRID)


@pytest.mark.parametrize("keyword", ["AcquisitionNumber", "EchoTime", "InstanceNumber"])
@pytest.mark.parametrize("pass_count", [2, 3])
def test_read_scan_splits_inconsistent_interleaved_acquisitions(tmp_path, keyword, pass_count):
    first = make_slices(create_smooth_volume(), "MR")
    translated = make_slices(create_smooth_volume(6), "MR", SeriesInstanceUID=first[0].SeriesInstanceUID)
    slices = [(translated if index % pass_count else first)[index] for index in range(12)]
    for index, dataset in enumerate(slices):
        setattr(dataset, keyword, 100 * (index % pass_count) + (index if keyword == "InstanceNumber" else 1))
    with pytest.raises(InputError, match=r"(?s)series 2\.1.*series 2\.2"):
        read_scan(save_datasets(slices, tmp_path))
    assert np.array_equal(read_scan(tmp_path, series="2.1").volume.array, create_smooth_volume().array[::pass_count])


@pytest.mark.parametrize("volume", [CT, create_smooth_volume()], ids=["noise", "smooth"])
@pytest.mark.parametrize("acquisition_numbers", [range(12), [1, 2] * 6, [1, 2, 3] * 4, [1] * 6 + [2] * 6])
def test_read_scan_with_consistent_slices_ignores_acquisition_numbers(tmp_path, volume, acquisition_numbers):
    slices = make_slices(volume, "MR")
    for dataset, number in zip(slices, acquisition_numbers, strict=True):
        dataset.AcquisitionNumber = number
    assert have_same_voxels(read_scan(save_datasets(slices, tmp_path)).volume, volume)


@pytest.mark.parametrize("file_count", [1, 5])
def test_read_scan_rejects_mosaic_unless_directory_has_other_series(tmp_path, file_count):
    save_datasets(make_slices(CT, "MR", ImageType=["ORIGINAL", "PRIMARY", "MOSAIC"])[:file_count], tmp_path / "epi")
    with pytest.raises(InputError, match="Siemens mosaic"):
        read_scan(tmp_path)
    assert have_same_voxels(read_scan(write_series(CT, tmp_path)).volume, CT)


@pytest.mark.parametrize(
    ("syntax", "name"), [("1.2.840.10008.1.2.4.110", "JPEG XL"), ("1.2.840.113619.5.2", "private")]
)
def test_read_scan_with_unsupported_transfer_syntax_raises_error_with_syntax_name(tmp_path, syntax, name):
    placeholder = "1.2.840.10008.1.2.4.201"
    for index, dataset in enumerate(make_slices(CT)):
        dataset.PixelData = encapsulate([dataset.PixelData])
        path = save_dataset(dataset, tmp_path / str(index), uid.UID(placeholder))
        path.write_bytes(path.read_bytes().replace(placeholder.encode(), syntax.encode().ljust(23, b"\0")))
    with pytest.raises(InputError, match=rf"transfer syntax {syntax} \({name}"):
        read_scan(tmp_path)


@pytest.mark.parametrize(("bits_stored", "error_bound"), JPEG_LS_QUADRANTS)
def test_read_scan_decodes_signed_jpeg_ls_without_plugins(tmp_path, bits_stored, error_bound):
    slices = make_slices(
        make_noise_volume(make_oblique_grid((16, 16, 4))), "MR", BitsStored=bits_stored, HighBit=bits_stored - 1
    )
    for dataset in slices:
        dataset.PixelData = encapsulate([base64.b64decode(JPEG_LS_QUADRANTS[bits_stored, error_bound])])
    scan = read_scan(
        save_datasets(slices, tmp_path, syntax=uid.JPEGLSNearLossless if error_bound else uid.JPEGLSLossless)
    )
    assert np.abs(scan.volume.array - QUADRANTS).max() <= error_bound
    expected = {"LossyImageCompression": "01", "LossyImageCompressionMethod": "ISO_14495_1"} if error_bound else {}
    assert scan.dicom.lossy_compression == expected


def test_read_scan_with_one_lossy_slice_flags_series_as_lossy(tmp_path):
    slices = make_slices(CT, LossyImageCompression="00")
    slices[5].LossyImageCompression, slices[5].LossyImageCompressionRatio = "01", ["8", "2.5"]
    expected = {"LossyImageCompression": "01", "LossyImageCompressionRatio": "8\\2.5"}
    assert read_scan(save_datasets(slices, tmp_path)).dicom.lossy_compression == expected


def test_read_scan_ignores_label_map_seg_in_same_directory(tmp_path):
    tags = {"SegmentationType": "LABELMAP", "PhotometricInterpretation": "PALETTE COLOR"}
    path = save_dataset(
        create_seg(BALL.array, SOPClassUID="1.2.840.10008.5.1.4.1.1.66.7", **tags), tmp_path / "seg.dcm"
    )
    assert have_same_voxels(read_scan(write_series(CT, tmp_path)).volume, CT)
    assert have_same_voxels(read_seg_mask(path), BALL.crop_to_nonzero())


@pytest.mark.parametrize(("inside", "outside", "maximum"), [(1, 0, 255), (255, 0, 1), (200, 100, 255), (90, 10, 100)])
def test_read_seg_thresholds_unambiguous_fractional_values(tmp_path, inside, outside, maximum):
    seg = create_seg(np.where(BALL.array, inside, outside), MaximumFractionalValue=maximum)
    assert have_same_voxels(read_seg_mask(save_dataset(seg, tmp_path / "seg.dcm")), BALL.crop_to_nonzero())


@pytest.mark.parametrize(("inside", "maximum"), [(100, 255), (255, 100), (255, 1)])
def test_read_seg_rejects_values_inconsistent_with_maximum_fractional_value(tmp_path, inside, maximum):
    seg = create_seg(np.where(BALL.array, inside, 20), MaximumFractionalValue=maximum)
    with pytest.raises(InputError, match=f"MaximumFractionalValue of {maximum}.*'Tumour' reach {inside}"):
        read_seg_mask(save_dataset(seg, tmp_path / "seg.dcm"))


@pytest.mark.parametrize("layout", ["contiguous bits", "padded rows", "bytes"])
def test_read_seg_decodes_one_bit_rle(tmp_path, layout):
    frames = []
    for plane in BALL.array:
        data = (
            plane
            if layout == "bytes"
            else np.packbits(plane, 1 if layout == "padded rows" else None, bitorder="little")
        )
        runs = [data.tobytes()[start : start + 128] for start in range(0, data.size, 128)]
        frames.append(struct.pack("<2L56x", 1, 64) + b"".join(bytes([len(run) - 1]) + run for run in runs))
    seg = create_seg(BALL.array, SegmentationType="BINARY", BitsAllocated=1, BitsStored=1, HighBit=0)
    seg.PixelData = encapsulate(frames)
    assert have_same_voxels(
        read_seg_mask(save_dataset(seg, tmp_path / "seg.dcm", uid.RLELossless)), BALL.crop_to_nonzero()
    )
