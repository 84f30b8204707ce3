"""`synthesize_image`: applies a site model to one scan, for the library, the command line and the worker."""

from os import PathLike

import numpy as np
import SimpleITK as sitk

from SynthRegLib.applicability import check_applicability, measure_ct_applicability, measure_mr_applicability
from SynthRegLib.errors import InputError, check_choice
from SynthRegLib.formats.scans import Scan
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.preprocessing.modality import AIR_HU, detect_modality
from SynthRegLib.preprocessing.preprocessed_image import PreprocessedImage
from SynthRegLib.preprocessing.quantization import denormalize_hu, dequantize_intensity, quantize_intensity
from SynthRegLib.progress import Progress, ignore_progress
from SynthRegLib.result import ScanSource, load_scan
from SynthRegLib.synthesis.model import Model
from SynthRegLib.synthesis.prediction import estimate_mr_gain, predict_ct, predict_mr
from SynthRegLib.synthetic_label import DESCRIPTION_KEY, SYNTHETIC_KEY, get_synthetic_warning

MAX_PREDICTED_VOXELS = 100_000_000
_SLAB_VOXELS = 4_000_000


def synthesize_image(
    scan: ScanSource,
    model: Model | str | PathLike[str],
    *,
    modality: str = "auto",
    series: str | None = None,
    progress: Progress = ignore_progress,
) -> sitk.Image:
    """Predict a synthetic CT from an MR, or a synthetic MR from a CT. The result is not for dose calculation.

    Parameters
    ----------
    scan
        A 3D MR or CT: a SimpleITK image, an image file or a DICOM directory.
    model
        A site's synthesis model, or its path.
    modality
        The modality of `scan`: "mr" or "ct". "auto" uses the DICOM Modality tag, or else the histogram.
    series
        The number, description or UID of the series to read from a directory that has several.
    progress
        Called with a stage's name and the completed fraction. It may raise `Cancelled`.

    Returns
    -------
    SimpleITK.Image
        The synthetic image on the grid of `scan`. A CT is int16, in Hounsfield units, and -1000 outside the field of
        view. An MR is float32, from 0 to 1, and 0 outside the field of view. The metadata key "SynthReg.Synthetic" is
        "CT" or "MR", and "ITK_FileNotes" is a warning against dose calculation.

    Raises
    ------
    InputError
        If `model` is unusable, or `scan` is unreadable, 2D, of another modality, too large for memory, or unlike the
        model's training data.
    """
    check_choice("modality", modality, ("auto", "ct", "mr"))
    if not isinstance(model, Model | str | PathLike):
        raise InputError(f"model is {model!r}. Pass a site model from `train`, or the path of its file.")
    progress("Reading", 0.0)
    site_model = model if isinstance(model, Model) else Model.load(model)
    scan = load_scan(scan, "scan", series)
    if scan.volume.grid.dimension != 3:
        raise InputError(f"{scan.label} is 2D, but a site model needs a 3D scan. Give the entire volume.")
    modality = _resolve_modality(scan, modality)
    try:
        intensity, fov_mask = _predict_intensity(scan, modality, site_model, progress)
        progress("Resampling", 0.9)
        image = _resample_prediction(intensity, fov_mask, scan.volume.grid, is_ct=modality == "mr").to_sitk()
    except MemoryError:
        raise InputError(f"{scan.label} is too large for the free memory. Crop it, or free some memory.") from None
    synthetic_modality = "CT" if modality == "mr" else "MR"
    image.SetMetaData(SYNTHETIC_KEY, synthetic_modality)
    image.SetMetaData(DESCRIPTION_KEY, get_synthetic_warning(synthetic_modality))
    return image


def _resolve_modality(scan: Scan, modality: str) -> str:
    if scan.modality == "other":
        raise InputError(f"{scan.label} has a DICOM modality other than CT or MR. Give a CT or an MR.")
    if modality == "auto":
        return detect_modality(scan.volume) if scan.modality == "auto" else scan.modality
    if scan.modality not in ("auto", modality):
        raise InputError(
            f"modality is {modality!r}, but {scan.inline_label} has the DICOM modality "
            f"{scan.modality.upper()}. Omit it."
        )
    return modality


def _predict_intensity(scan: Scan, modality: str, model: Model, progress: Progress) -> tuple[Volume, Volume]:
    """Return the other modality's normalized intensity at the model's spacing, and the field of view of `scan`."""
    spacing_mm = model.settings.spacing_mm
    if (voxel_count := scan.volume.grid.align_with_patient_axes(spacing_mm).size) > MAX_PREDICTED_VOXELS:
        raise InputError(
            f"{scan.label} is too large for memory: it has {voxel_count:,} voxels at the model's spacing of "
            f"{spacing_mm:g} mm, which exceeds the limit of {MAX_PREDICTED_VOXELS:,}. Crop it, or check its spacing."
        )
    progress("Preprocessing", 0.1)
    preprocessed = PreprocessedImage(scan.volume, modality, is_multimodal=True, clip_outliers=model.settings.context)
    grid = preprocessed.grid.align_with_patient_axes(spacing_mm)
    region = preprocessed.extract_region(preprocessed.grid.get_corner_points(), 0, spacing_mm)
    aligned = region.resample(grid, Warp())
    source, valid_mask = quantize_intensity(aligned.intensity.array), aligned.fov_mask.array > 0.9
    del aligned  # reduces peak memory
    progress("Synthesising", 0.3)
    if modality == "mr":
        gain = estimate_mr_gain(model, source, valid_mask)
        predicted = dequantize_intensity(predict_ct(model, source, gain).image)
        progress("Checking the scan", 0.7)
        applicability = measure_mr_applicability(model, source, gain, predicted, valid_mask)
    else:
        predicted = dequantize_intensity(predict_mr(model, source, np.float32(1)).image)
        progress("Checking the scan", 0.7)
        applicability = measure_ct_applicability(model, source, predicted, valid_mask)
    check_applicability(scan.label, applicability)
    return Volume(predicted, grid), region.fov_mask


def _resample_prediction(intensity: Volume, fov_mask: Volume, grid: Grid, is_ct: bool) -> Volume:
    """Return `intensity` on `grid`, in its output units. Slabs bound the size of the intermediate float arrays."""
    array = np.empty(grid.shape, np.int16 if is_ct else np.float32)
    slice_count = max(_SLAB_VOXELS // (grid.shape[1] * grid.shape[2]), 1)
    for start in range(0, grid.shape[0], slice_count):
        slab = array[start : start + slice_count]
        slab_grid = grid.make_subgrid((start, 0, 0), slab.shape)
        values = resample_volume(intensity, slab_grid).array
        slab[:] = np.rint(denormalize_hu(values)) if is_ct else values
        slab[resample_volume(fov_mask, slab_grid, fill=0).array < 0.5] = AIR_HU if is_ct else 0
    return Volume(array, grid)
