"""Decodes the pixel data of DICOM frames and applies the modality rescale."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom import uid
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import generate_frames

from SynthRegLib.errors import InputError
from SynthRegLib.formats.dicom.files import (
    UNDEFINED_LENGTH,
    check_file_not_truncated,
    create_syntax_error,
    get_string,
    get_transfer_syntax,
)
from SynthRegLib.formats.dicom.frames import Frame
from SynthRegLib.formats.read_errors import make_truncation_error, translate_read_errors

_NATIVE_LITTLE_ENDIAN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)
_PIXEL_KEYWORDS = ("Rows", "Columns", "BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData")
_DECODER_THREAD_COUNT = 4


def read_voxels(frames: list[Frame]) -> np.ndarray:
    """Return rescaled values of shape (frames, rows, columns): int16 if it represents all of them, else float32."""
    indices_by_path: dict[Path, list[int]] = defaultdict(list)
    for index, frame in enumerate(frames):
        indices_by_path[frame.path].append(index)
    first_frames = [frames[indices[0]] for indices in indices_by_path.values()]
    for frame in first_frames:
        check_pixels(frame)
    voxels = np.empty((len(frames), *frames[0].shape), np.int16)
    with ThreadPoolExecutor(_DECODER_THREAD_COUNT) as pool:
        map_function = pool.map if get_transfer_syntax(first_frames[0].header).is_compressed else map
        for start in range(0, len(first_frames), 4 * _DECODER_THREAD_COUNT):
            batch = first_frames[start : start + 4 * _DECODER_THREAD_COUNT]
            for first_frame, stored in zip(batch, map_function(read_stored_values, batch), strict=True):
                for index in indices_by_path[first_frame.path]:
                    values, (slope, intercept) = stored[frames[index].index], frames[index].rescale
                    if voxels.dtype == np.int16 and not _fits_int16(values, slope, intercept):
                        voxels = voxels.astype(np.float32)
                    if voxels.dtype == np.int16:  # an overflow in the cast cancels in the modular sum
                        np.add(values, np.int16(intercept), out=voxels[index], dtype=np.int16, casting="unsafe")
                    else:
                        voxels[index] = values * np.float32(slope) + np.float32(intercept)
    return voxels


def check_pixels(frame: Frame) -> None:
    """Raise if the file of `frame` is truncated or in colour, before its pixel array is allocated."""
    header, label = frame.header, f"The DICOM file {frame.path}"
    check_file_not_truncated(header, frame.path)
    has_palette = get_string(header, "PhotometricInterpretation") == "PALETTE COLOR"
    if header.get("SamplesPerPixel", 1) != 1 or (has_palette and get_string(header, "SegmentationType") != "LABELMAP"):
        raise InputError(f"{label} is a colour image, such as a screen capture. Pass the original greyscale series.")
    length = getattr(header.get_item("PixelData", keep_deferred=True), "length", UNDEFINED_LENGTH)
    expected_length = _count_pixels(frame) * int(header.BitsAllocated) // 8
    if not get_transfer_syntax(header).is_compressed and length < expected_length:
        raise make_truncation_error(
            label, f"its PixelData has {length:,} of the {expected_length:,} bytes that its header declares"
        )


def read_stored_values(frame: Frame) -> np.ndarray:
    """Return the stored values of all frames in the file of `frame`, without rescaling."""
    header, syntax = frame.header, get_transfer_syntax(frame.header)
    element = header.get_item("PixelData", keep_deferred=True)
    with translate_read_errors(f"The DICOM file {frame.path}"):
        bits = int(header.BitsAllocated)
        if syntax in _NATIVE_LITTLE_ENDIAN_SYNTAXES and isinstance(element, RawDataElement) and bits >= 8:
            dtype = f"<{'i' if header.get('PixelRepresentation') else 'u'}{bits // 8}"
            values = np.fromfile(frame.path, dtype, _count_pixels(frame), offset=element.value_tell)
            if (
                unused_bits := bits - int(header.get("BitsStored") or bits)
            ) > 0:  # legacy files store overlays in the unused bits
                values <<= unused_bits
                values >>= unused_bits
        else:
            dataset = pydicom.dcmread(frame.path, force=True)
            dataset.file_meta.TransferSyntaxUID = syntax
            values = (
                _decode_pixels_with_sitk(dataset)
                if syntax.is_compressed and syntax != uid.RLELossless
                else dataset.pixel_array
            )
        return values.reshape(-1, *frame.shape)


def create_frame_reader(frame: Frame) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function from frame indices to stored values in the file of `frame`. 1-bit data is unpacked lazily."""
    header, syntax = frame.header, get_transfer_syntax(frame.header)
    if header.BitsAllocated == 1 and syntax.is_compressed:
        if syntax != uid.RLELossless:
            raise create_syntax_error(header, frame.path, " at 1 bit per pixel")
        encoded = list(generate_frames(header.PixelData, number_of_frames=int(header.get("NumberOfFrames") or 1)))
        return lambda indices: np.array(
            [_decode_one_bit_rle(encoded[index], frame) for index in indices], np.uint8
        ).reshape(-1, *frame.shape)
    if header.BitsAllocated != 1 or syntax not in _NATIVE_LITTLE_ENDIAN_SYNTAXES:
        return read_stored_values(frame).__getitem__
    packed, pixel_count = np.frombuffer(frame.header.PixelData, np.uint8), frame.shape[0] * frame.shape[1]

    def unpack_frames(indices: np.ndarray) -> np.ndarray:
        planes = np.empty((len(indices), pixel_count), np.uint8)
        for plane, index in zip(planes, indices, strict=True):
            byte_offset, bit_offset = divmod(int(index) * pixel_count, 8)
            plane[:] = np.unpackbits(packed[byte_offset:], count=bit_offset + pixel_count, bitorder="little")[
                bit_offset:
            ]
        return planes.reshape(-1, *frame.shape)

    return unpack_frames


def _decode_one_bit_rle(encoded: bytes, frame: Frame) -> np.ndarray:
    """Decode a byte per pixel, bits padded per row, or contiguous bits. The decoded length identifies the layout."""
    from PIL import Image

    def decode_bytes(count: int) -> np.ndarray:
        segment = encoded[int.from_bytes(encoded[4:8], "little") :]
        return np.asarray(Image.frombytes("L", (count, 1), segment, "packbits", "L"))

    rows, columns = frame.shape
    with suppress(ValueError):  # the segment is shorter than this layout
        return decode_bytes(rows * columns).reshape(rows, columns) != 0
    with suppress(ValueError):
        return np.unpackbits(decode_bytes(rows * -(-columns // 8)).reshape(rows, -1), 1, columns, "little")
    return np.unpackbits(decode_bytes(-(-rows * columns // 8)), None, rows * columns, "little").reshape(rows, columns)


def _count_pixels(frame: Frame) -> int:
    return int(get_string(frame.header, "NumberOfFrames") or 1) * frame.shape[0] * frame.shape[1]


def _fits_int16(values: np.ndarray, slope: float, intercept: float) -> bool:
    is_integer_rescale = slope == 1 and intercept.is_integer() and abs(intercept) < 2**15
    return is_integer_rescale and int(values.min()) + intercept >= -(2**15) and int(values.max()) + intercept < 2**15


def _decode_pixels_with_sitk(dataset: Dataset) -> np.ndarray:
    """Decode with SimpleITK, which needs no plugin for lossless JPEG and JPEG-LS.

    It receives only the pixel attributes of `dataset`, so it applies no rescale.
    """
    pixel_dataset = Dataset()
    pixel_dataset.file_meta = FileMetaDataset()
    pixel_dataset.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    pixel_dataset.SOPClassUID, pixel_dataset.SOPInstanceUID = (
        uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage,
        "2.25.1",
    )
    pixel_dataset.SamplesPerPixel, pixel_dataset.PhotometricInterpretation = 1, "MONOCHROME2"
    pixel_dataset.NumberOfFrames = dataset.get("NumberOfFrames") or 1
    for keyword in _PIXEL_KEYWORDS:
        pixel_dataset.add(dataset[keyword])
    with TemporaryDirectory(prefix="synthreg-") as directory:
        path = Path(directory, "pixels.dcm")
        pixel_dataset.save_as(path, enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))
