"""Reads and writes image and transform files, in the formats that SimpleITK supports."""

import locale
import re
import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from math import prod
from pathlib import Path
from threading import RLock

import numpy as np
import SimpleITK as sitk

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.atomic import write_file_atomically
from SynthRegLib.formats.image_file import ImageFile
from SynthRegLib.formats.nrrd import write_nrrd
from SynthRegLib.formats.read_errors import AnyPath, extract_error_cause, require_existing_path, translate_read_errors
from SynthRegLib.formats.shear import remove_rounding_shear
from SynthRegLib.formats.text_headers import apply_intensity_function, read_header_scale
from SynthRegLib.formats.truncation import check_file_complete, check_gzip
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.volume import Volume

_LOCALE_LOCK = RLock()


def is_dicom(path: Path) -> bool:
    """Return whether the file has the DICM prefix or, without a preamble, starts with a tag of group 2 or 8."""
    with path.open("rb") as file:
        header = file.read(132)
    return header[128:] == b"DICM" or (header[:2] in (b"\x08\x00", b"\x02\x00") and header[2] < 0x19 and header[3] == 0)


def read_image(path: Path, label: str) -> ImageFile:
    """Read an image file, after checking that its header is within `limits` and that it is not truncated."""
    with translate_read_errors(label):
        if re.search(r"\.(nii|hdr|img)(\.gz)?$", path.name, re.IGNORECASE):
            from SynthRegLib.formats.nifti import read_nifti

            image = read_nifti(path, label)
        else:
            image = _read_image_with_itk(path, label)
        volume = _validate_volume(image.volume, label)
        return replace(image, volume=Volume(volume.array, remove_rounding_shear(volume.grid)))


def _read_image_with_itk(path: Path, label: str) -> ImageFile:
    with _use_itk_locale():
        reader = sitk.ImageFileReader()
        image_io = reader.GetImageIOFromFileName(str(path))
        if not image_io:
            raise InputError(
                f"{label} is not an image in a supported format, or is truncated or damaged. Use NRRD, NIfTI, "
                "MetaImage, DICOM, or another format that SimpleITK reads."
            )
        reader.SetImageIO(image_io)
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        sizes = (*reader.GetSize(), reader.GetNumberOfComponents())
        limits.check_size(label, reader.GetSize())
        limits.check_count(label, prod(sizes), "voxels in all layers", limits.MAX_TOTAL_LAYER_VOXELS)
        scale, notes = read_header_scale(path, reader, label)
        spacing = reader.GetSpacing()[: 2 if sizes[2] == 1 else 3]
        if not np.ptp(np.abs(scale)):  # with mixed units, `check_grid` checks the spacing after scaling
            limits.check_spacing(label, [step * abs(scale[0]) for step in spacing])
        bytes_per_value = sitk.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
        check_file_complete(path, image_io, prod(sizes) * bytes_per_value, label)
        with ThreadPoolExecutor(1) as pool:
            gzip_check = pool.submit(check_gzip, path)
            image = reader.Execute()
            gzip_check.result()
    volume = _convert_image(image, label)
    metadata = {key: image.GetMetaData(key) for key in image.GetMetaDataKeys()}
    values = apply_intensity_function(path, reader, volume.array)
    return ImageFile(Volume(values, volume.grid.apply_affine(np.diag([*scale, 1]))), metadata, notes)


def convert_to_volume(image: sitk.Image, label: str) -> Volume:
    """Return a validated view of `image`. A fourth axis or vector components become a trailing channel axis."""
    return _validate_volume(_convert_image(image, label), label)


def _convert_image(image: sitk.Image, label: str) -> Volume:
    if "complex" in image.GetPixelIDTypeAsString() or "label" in image.GetPixelIDTypeAsString():
        raise InputError(f"{label} has the pixel type {image.GetPixelIDTypeAsString()}. Convert it to real numbers.")
    if 0 in image.GetSize():
        raise InputError(f"{label} has no voxels: its size is {image.GetSize()}. Pass a non-empty image.")
    return Volume.from_sitk(image) if image.GetDimension() <= 3 else _convert_multichannel_image(image)


def _validate_volume(volume: Volume, label: str) -> Volume:
    if volume.array.shape[3:] == (1,):
        volume = volume.with_array(volume.array[..., 0])
    if volume.grid.shape[0] == 1:  # the thickness of a single slice is often a placeholder
        volume = Volume(volume.array, _replace_invalid_thickness(volume.grid))
    limits.check_grid(label, volume.grid)
    return volume


def convert_single_slice_to_2d(volume: Volume) -> Volume:
    """Return `volume` on a 2D grid if it is a single axial slice, and otherwise unchanged."""
    grid = volume.grid
    if grid.dimension == 2 or grid.shape[0] > 1 or np.abs(grid.axes[2, 1:]).max() > 1e-3:
        return volume
    matrix = grid.index_to_lps.copy()
    matrix[2] = 0
    matrix[:3, 0] = 0, 0, grid.spacing_mm[1:].min()
    return Volume(volume.array, Grid(grid.shape, matrix, 2))


def write_image(
    volume: Volume, path: AnyPath, grid: Grid | None = None, fill: float = 0, fields: Mapping[str, str] | None = None
) -> None:
    """Write `volume` to `path` atomically.

    If `grid` is given, it must share the lattice of `volume`, which is cropped to it or padded with `fill`. `fields`
    are added to the header, where the format has a field for them.
    """
    target, grid = Path(path), grid or volume.grid
    if target.suffix != ".nrrd":
        with write_file_atomically(target) as temporary_path, _use_itk_locale():
            try:
                image = volume.pad_or_crop(grid, fill).to_sitk()
                for key, value in (fields or {}).items():
                    image.SetMetaData(key, value)
                sitk.WriteImage(image, str(temporary_path))
                read_image(temporary_path, "The written file")  # ITK does not always report a full disk
            except (RuntimeError, InputError) as error:
                raise OSError(extract_error_cause(error)) from error
        return
    fill_slice = np.full(grid.shape[1:], fill, np.uint8 if volume.array.dtype == bool else volume.array.dtype)
    with write_file_atomically(target) as temporary_path:
        write_nrrd(temporary_path, grid, fill_slice, _iterate_slices(volume, grid, fill_slice), fields)


def read_transform(source: AnyPath) -> sitk.Transform:
    path, label = require_existing_path(source, "transform")
    with translate_read_errors(label), _use_itk_locale():
        return sitk.ReadTransform(str(path))


def write_transform(transform: sitk.Transform, path: AnyPath) -> None:
    with write_file_atomically(path) as temporary_path, _use_itk_locale():
        # HDF5 crashes on a full disk, so test for free space first.
        temporary_path.write_bytes(bytes(_estimate_file_bytes(transform)))
        temporary_path.unlink()
        try:
            sitk.WriteTransform(transform, str(temporary_path))
            if temporary_path.suffix != ".h5":
                sitk.ReadTransform(str(temporary_path))  # ITK's other writers do not always report a full disk
        except RuntimeError as error:
            raise OSError(extract_error_cause(error)) from error


def _estimate_file_bytes(transform: sitk.Transform) -> int:
    concrete = transform.Downcast()
    if isinstance(concrete, sitk.CompositeTransform):
        return sum(
            _estimate_file_bytes(concrete.GetNthTransform(index)) for index in range(concrete.GetNumberOfTransforms())
        )
    return 8 * int(concrete.GetNumberOfParameters()) + 2**16


@contextmanager
def _use_itk_locale() -> Iterator[None]:
    """Set a locale with a decimal point and, on Windows, UTF-8 for the duration of the block.

    ITK uses the process locale to parse numbers and, on Windows, to open paths.
    """
    required_locales = {locale.LC_NUMERIC: "C"} | ({locale.LC_CTYPE: ".UTF8"} if sys.platform == "win32" else {})
    with _LOCALE_LOCK, ExitStack() as cleanup:
        for category, name in required_locales.items():
            if (previous_name := locale.setlocale(category)) != name:
                cleanup.callback(locale.setlocale, category, previous_name)
                locale.setlocale(category, name)
        yield


def _convert_multichannel_image(image: sitk.Image) -> Volume:
    """Convert an image of more than three dimensions, flattening the extra axes into channels."""
    dimension = image.GetDimension()
    spatial_image = sitk.Image([1, 1, 1], sitk.sitkUInt8)
    spatial_image.SetOrigin(image.GetOrigin()[:3])
    spatial_image.SetSpacing(image.GetSpacing()[:3])
    spatial_image.SetDirection(np.reshape(image.GetDirection(), (dimension, dimension))[:3, :3].ravel().tolist())
    grid = replace(Grid.from_sitk(spatial_image), shape=image.GetSize()[2::-1])
    frames = sitk.GetArrayFromImage(image).reshape(prod(image.GetSize()[3:]), *grid.shape, -1)
    return Volume(np.moveaxis(frames, 0, -2).reshape(*grid.shape, -1), grid)


def _replace_invalid_thickness(grid: Grid) -> Grid:
    """Return `grid` with its smallest in-plane spacing as the slice thickness, if that is out of range."""
    min_spacing_mm, max_spacing_mm = limits.SPACING_RANGE_MM
    thickness_mm = grid.spacing_mm[0]
    if min_spacing_mm <= thickness_mm <= max_spacing_mm or not thickness_mm > 0:
        return grid
    return grid.make_subgrid(0, grid.shape, (grid.spacing_mm[1:].min() / thickness_mm, 1, 1))


def _iterate_slices(volume: Volume, grid: Grid, fill_slice: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the slices of `volume` padded or cropped to `grid`. An empty slice is the object `fill_slice` itself."""
    box = grid.get_bounding_box(volume.grid.get_corner_points())
    if box is None:
        yield from [fill_slice] * grid.shape[0]
        return
    yield from [fill_slice] * box[0].start
    for source_slice in volume.array[volume.grid.get_bounding_box(grid.crop(box).get_corner_points())]:
        if (source_slice == fill_slice[0, 0]).all():
            yield fill_slice
        else:
            padded_slice = fill_slice.copy()
            padded_slice[box[1:]] = source_slice
            yield padded_slice
    yield from [fill_slice] * (grid.shape[0] - box[0].stop)
