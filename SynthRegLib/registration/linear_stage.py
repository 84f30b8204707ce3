"""The linear stages: align the moving scan to the fixed scan, and reject scans of different body regions."""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from operator import attrgetter

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SynthRegLib.engines.fft_search import ScoredTransform, TranslationSearch
from SynthRegLib.engines.linear import run_linear_registration
from SynthRegLib.errors import InputError
from SynthRegLib.grid.geometry import Grid, find_bounding_box
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.smooth import blur_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.preprocessing.modality import SKIN_HU
from SynthRegLib.preprocessing.preprocessed_image import PreprocessedImage
from SynthRegLib.progress import Progress
from SynthRegLib.registration.image_pair import find_common_region
from SynthRegLib.registration.state import PipelineState
from SynthRegLib.similarity.descriptors import Mind
from SynthRegLib.similarity.image_metric import ImageMetric
from SynthRegLib.similarity.masked_image import MaskedImage

# Scans of one patient score 0.4 or more, and another patient's scan of the same region about 0.25. A false match can
# also score 0.25, but its score falls at a finer spacing, and other positions score almost as high.
_CONFIDENT_SCORE, _MIN_SCORE, _MIN_FINE_SCORE = 0.45, 0.18, 0.16
_AMBIGUITY_RATIO, _LOW_SCORE_AMBIGUITY_RATIO = 0.9, 0.8
_FINE_SPACING_FACTOR = 0.55
_MIN_START_DISTANCE_VOXELS, _MIN_PEAK_DISTANCE_VOXELS = 2, 6
_ROTATION_STEP_DEGREES = 14
_COARSE_VOXELS, _FINE_VOXELS, _MAX_SEARCH_VOXELS = 16_000, 150_000, 2_000_000
_SKIN_SIGMA_MM, _SKIN_WEIGHT = 6.0, 0.02
_DESCRIPTORS = (Mind(1),)
_SCORE = attrgetter("score")
_MANUAL_ALIGNMENT_ADVICE = (
    "Check that these are the scans you meant. If so, align the moving scan approximately, "
    "and register with the placement 'near'."
)


def run_rigid_stage(state: PipelineState, progress: Progress) -> PipelineState:
    """Align the whole overlap region, and then the `match_on` region if there is one."""
    progress("Aligning", 0)
    scans, placement, constraints, linear = state.scans, state.options.placement, state.constraints, np.eye(4)
    if placement != "keep":
        linear = (
            search_rigid_transform(*scans, progress)
            if placement == "search"
            else refine_coarse_rigid_transform(*scans, linear)
        )
        linear = refine_linear_transform(*scans, linear, include_skin=False)
    rigid = initial = Warp(linear)
    if mask := constraints.fixed_match_mask or constraints.moving_match_mask:
        fixed_to_mask = Warp() if constraints.fixed_match_mask else initial
        rigid = Warp(register_region(*scans, linear, mask, fixed_to_mask, state.options.match_margin_mm))
    if placement == "keep":
        find_common_region(*scans, initial)
    return _publish_rigid_transform(replace(state, initial=initial, warp=rigid), rigid)


def adopt_given_transform(state: PipelineState, progress: Progress) -> PipelineState:
    """Check that the scans overlap under `state.warp`, and derive its rigid part."""
    find_common_region(*state.scans, state.warp)
    return _publish_rigid_transform(
        replace(state, initial=state.warp), state.warp.get_nearest_rigid(state.scans[1].grid.centre)
    )


def run_affine_stage(state: PipelineState, progress: Progress) -> PipelineState:
    return replace(
        state, warp=Warp(refine_linear_transform(*state.scans, state.initial.linear, affine=True, include_skin=False))
    )


def _publish_rigid_transform(state: PipelineState, rigid: Warp) -> PipelineState:
    if state.on_rigid:
        state.on_rigid(rigid)
    return replace(state, rigid=rigid, on_rigid=None)


def search_rigid_transform(fixed: PreprocessedImage, moving: PreprocessedImage, progress: Progress) -> np.ndarray:
    """Return the rigid matrix, to within a few millimetres. The headers' alignment is one of the candidates."""
    grid = _make_search_grid(fixed, moving)
    search = _create_search(fixed, moving, grid)
    peaks, from_headers = _find_peaks(search, grid.dimension, progress), search.score_transform(np.eye(4))

    def is_distinct(first: ScoredTransform, second: ScoredTransform, min_distance_voxels: float) -> bool:
        centres = [Warp(candidate.linear).to_fixed(moving.grid.centre) for candidate in (first, second)]
        return bool(np.linalg.norm(centres[0] - centres[1]) > min_distance_voxels * grid.spacing_mm.max())

    starts: list[ScoredTransform] = []
    for candidate in [*peaks, from_headers]:
        is_eligible = candidate.score > 0.7 * peaks[0].score and (len(starts) < 4 or candidate is from_headers)
        if is_eligible and all(is_distinct(candidate, other, _MIN_START_DISTANCE_VOXELS) for other in starts):
            starts.append(candidate)
    for start in starts:
        with suppress(InputError):  # the overlap is too small for refinement
            peaks.append(search.score_transform(refine_coarse_rigid_transform(fixed, moving, start.linear)))
    best = max([*peaks, from_headers], key=_SCORE)
    is_confident = best.score >= _CONFIDENT_SCORE
    if best.score < _MIN_SCORE or not (
        is_confident or _compute_fine_score(fixed, moving, best, grid) >= _MIN_FINE_SCORE
    ):
        raise InputError(
            f"The fixed scan does not seem to show the body region of the moving scan. {_MANUAL_ALIGNMENT_ADVICE}"
        )
    ratio = _AMBIGUITY_RATIO if is_confident else _LOW_SCORE_AMBIGUITY_RATIO
    alternatives = [other for other in [*peaks, from_headers] if other.score > ratio * best.score]
    if not any(is_distinct(other, best, _MIN_PEAK_DISTANCE_VOXELS) for other in alternatives):
        return best.linear
    if nearby := [other for other in alternatives if not is_distinct(other, from_headers, _MIN_PEAK_DISTANCE_VOXELS)]:
        return max(nearby, key=_SCORE).linear
    raise InputError(
        "The moving scan matches more than one position about equally well, so the fixed scan may not show its body "
        f"region. {_MANUAL_ALIGNMENT_ADVICE}"
    )


def refine_coarse_rigid_transform(fixed: PreprocessedImage, moving: PreprocessedImage, start: np.ndarray) -> np.ndarray:
    """Return the best rigid matrix near `start`, to within a few millimetres."""
    return refine_linear_transform(fixed, moving, start, voxel_counts=(_COARSE_VOXELS,))


def _find_peaks(search: TranslationSearch, dimension: int, progress: Progress) -> list[ScoredTransform]:
    """Return the candidate transforms of `search` by descending score.

    Rotations are searched only if the orientation from the image headers has a low score.
    """
    peaks = search.find_best_translations(np.eye(4), 3)
    for attempt in range(2):
        best = max(peaks, key=_SCORE)
        for rotation in _make_rotations(dimension) if best.score < _CONFIDENT_SCORE else ():
            progress("Searching at other angles", attempt / 2)
            peaks += search.find_best_translations(rotation @ best.linear, 2)
    return sorted(peaks, key=_SCORE, reverse=True)


def _compute_fine_score(
    fixed: PreprocessedImage, moving: PreprocessedImage, candidate: ScoredTransform, grid: Grid
) -> float:
    box = grid.get_bounding_box(Warp(candidate.linear).to_fixed(moving.grid.get_corner_points()), 30)
    search = _create_search(fixed, moving, (grid.crop(box) if box else grid).scale_spacing(_FINE_SPACING_FACTOR))
    return search.score_transform(refine_linear_transform(fixed, moving, candidate.linear)).score


def refine_linear_transform(
    fixed: PreprocessedImage,
    moving: PreprocessedImage,
    start: np.ndarray,
    affine: bool = False,
    voxel_counts: tuple[int, ...] = (_COARSE_VOXELS, _FINE_VOXELS),
    include_skin: bool = True,
) -> np.ndarray:
    """Return the best matrix near `start`, optimized on a grid of each of `voxel_counts` in sequence."""
    region, linear = find_common_region(fixed, moving, Warp(start)), start
    for voxel_count in voxel_counts:
        grid = region.with_spacing(max(region.compute_isotropic_spacing(voxel_count), fixed.grid.spacing_mm.min()))
        weights = None if include_skin else _compute_interior_weights(fixed, moving, grid, Warp(linear))
        linear = run_linear_registration(
            ImageMetric(fixed.overview, moving.overview, grid, _DESCRIPTORS, weights), linear, affine
        )
    return linear


def _compute_interior_weights(
    fixed: PreprocessedImage, moving: PreprocessedImage, grid: Grid, warp: Warp
) -> np.ndarray | None:
    """Return voxel weights that are low at the skin, which the couch and the MR's coils deform."""
    if grid.dimension == 2 or [fixed.modality, moving.modality].count("ct") != 1:
        return None
    ct, fixed_to_ct = (fixed, Warp()) if fixed.modality == "ct" else (moving, warp)
    is_tissue = resample_volume(ct.overview.intensity, grid, fixed_to_ct).array > ct.normalize_intensity(SKIN_HU)
    return (5 * blur_volume(Volume(is_tissue, grid), _SKIN_SIGMA_MM).array - 4).clip(_SKIN_WEIGHT, 1)


def register_region(
    fixed: PreprocessedImage,
    moving: PreprocessedImage,
    start: np.ndarray,
    mask: Volume,
    fixed_to_mask: Warp,
    margin_mm: float,
) -> np.ndarray:
    """Return the rigid matrix that aligns only `mask`, dilated by `margin_mm`."""
    box = fixed.grid.get_bounding_box(fixed_to_mask.to_fixed(mask.grid.get_corner_points()), margin_mm + 10)
    if box:
        region = fixed.grid.crop(box)
        grid = region.with_spacing(max(region.compute_isotropic_spacing(_FINE_VOXELS), fixed.grid.spacing_mm.min()))
        inside = resample_volume(mask, grid, fixed_to_mask, 0).array > 0.25
    if not box or not inside.any():
        raise InputError("The match_on mask is empty or outside the fixed scan. Pass a mask that overlaps it.")
    spacing_mm, corners = grid.spacing_mm.max(), grid.get_corner_points()
    dilated = ndimage.distance_transform_edt(~inside) * spacing_mm <= margin_mm
    image = fixed.extract_region(corners, 0, spacing_mm)
    masked = MaskedImage(image.intensity, Volume(resample_volume(image.fov_mask, grid, fill=0).array * dilated, grid))
    moving_image, linear = moving.extract_region(Warp(start).to_moving(corners), 20, spacing_mm), start
    for scale in (2, 1):
        linear = run_linear_registration(
            ImageMetric(masked, moving_image, grid.scale_spacing(scale), _DESCRIPTORS), linear, False, 25
        )
    return linear


def _make_search_grid(fixed: PreprocessedImage, moving: PreprocessedImage) -> Grid:
    """Return a grid around the fixed scan's body, with a spacing that resolves the smaller scan."""
    intensity = fixed.overview.intensity
    body_box = find_bounding_box(intensity.array > 0.05)
    box = body_box and fixed.grid.get_bounding_box(intensity.grid.crop(body_box).get_corner_points(), 20)
    grids = fixed.grid.crop(box) if box else fixed.grid, moving.grid
    spacing_mm = min(grid.compute_isotropic_spacing(_COARSE_VOXELS) for grid in grids)
    return grids[0].with_spacing(
        max(spacing_mm, *(grid.compute_isotropic_spacing(_MAX_SEARCH_VOXELS) for grid in grids))
    )


def _create_search(fixed: PreprocessedImage, moving: PreprocessedImage, grid: Grid) -> TranslationSearch:
    is_ct = [scan.modality == "ct" for scan in (fixed, moving)]
    return TranslationSearch(fixed.overview, moving.overview, grid, is_ct.index(True) if any(is_ct) else None)


def _make_rotations(dimension: int) -> np.ndarray:
    """Return the positive and negative rotation about each axis.

    The rotation centre is irrelevant, since every translation is searched.
    """
    vectors = [sign * axis for axis, sign in product(np.eye(3)[2 if dimension == 2 else 0 :], (-1, 1))]
    matrices = np.tile(np.eye(4), (len(vectors), 1, 1))
    matrices[:, :3, :3] = Rotation.from_rotvec(_ROTATION_STEP_DEGREES * np.array(vectors), degrees=True).as_matrix()
    return matrices
