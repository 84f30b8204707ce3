"""Compares the forest with scikit-learn's and Demons with SimpleITK's, and measures each approximation in CSBP.

    python -m Testing.benchmarks.kernels [forest] [demons] [csbp]

All benchmarks use simulated patients, and the same thread count for both implementations.
"""

import sys
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import SimpleITK as sitk
from sklearn.ensemble import RandomForestRegressor

from SynthRegLib.engines.csbp import CsbpSettings, make_displacement_labels, run_belief_propagation
from SynthRegLib.engines.demons import DemonsEngine
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.spline import fit_smoothing_spline
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.kernels.threads import get_thread_count, limit_blas_threads
from SynthRegLib.phantom import pelvis
from SynthRegLib.preprocessing.quantization import denormalize_hu, dequantize_intensity, normalize_hu
from SynthRegLib.registration.options import Options
from SynthRegLib.registration.pipeline import run_pipeline
from SynthRegLib.registration.state import Constraints
from SynthRegLib.registration.training_data import make_training_example
from SynthRegLib.similarity.descriptors import Mind
from SynthRegLib.similarity.image_metric import ImageMetric
from SynthRegLib.synthesis.forest import PATCH_LANES, PATCH_OFFSETS, STRIDE, get_patch_centres
from SynthRegLib.synthesis.haar import BlockMeans, sample_feature_bank
from SynthRegLib.synthesis.tree_training import train_forest
from Testing.benchmarks.timing import time_call
from Testing.textures import make_masked_image, make_sinusoidal_warp, resample_with_scipy


def make_example(seed):
    patient = pelvis(seed)
    ct, mr = Volume.from_sitk(patient.ct), Volume.from_sitk(patient.mr)
    return make_training_example(ct, mr, run_pipeline(ct, mr, Options(), Constraints()).warp, 1.5)


def benchmark_forest(trees=20, depth=12, samples=60_000):
    """Train MR-to-CT synthesis on one patient and test on another. Both forests use SynthReg's feature extraction."""
    training, test, rng = make_example(1), make_example(2), np.random.default_rng(0)
    bank = sample_feature_bank(rng, 256, 1, False, (1, 2, 4))
    valid_voxels = np.argwhere(training.valid_mask[1:-1, 1:-1, 1:-1]) + 1
    voxels = valid_voxels[np.sort(rng.choice(len(valid_voxels), samples))]
    patches = np.zeros((samples, PATCH_LANES), np.uint8)
    patches[:, : len(PATCH_OFFSETS)] = training.ct[*(voxels[:, None] + PATCH_OFFSETS).T].T

    def extract_features():
        return BlockMeans([training.mr], bank).extract_features(voxels)

    def print_result(name, train, predict, repeats):
        model, training_s, _ = time_call(train, repeats)
        prediction, prediction_s, _ = time_call(lambda: predict(model), 2)
        error_hu = np.abs(
            denormalize_hu(dequantize_intensity(prediction)) - denormalize_hu(dequantize_intensity(test.ct))
        )[test.valid_mask].mean()
        print(f"{name:38} train {training_s:6.2f} s, predict {prediction_s:5.2f} s, error {error_hu:.1f} HU")

    def predict_volume_with_sklearn(model):
        centres = get_patch_centres(test.mr.shape)
        predicted_patches = model.predict(BlockMeans([test.mr], bank).extract_features(centres.reshape(-1, 3)))
        sums, counts = np.zeros((2, *(STRIDE * np.array(centres.shape[:3]) + 2)), np.float32)
        for column, offset in zip(predicted_patches.T, PATCH_OFFSETS + 1, strict=True):
            window = tuple(
                slice(start, start + STRIDE * size, STRIDE) for start, size in zip(offset, centres.shape, strict=False)
            )
            sums[window] += column.reshape(centres.shape[:3])
            counts[window] += 1
        return (sums / np.maximum(counts, 1))[1:, 1:, 1:][*map(slice, test.mr.shape)]

    random_keys, sample_folds = rng.integers(2**32, size=samples, dtype=np.uint32), np.full(samples, -1)
    print_result(
        "SynthReg",
        lambda: train_forest(bank, extract_features(), patches, random_keys, sample_folds, 1, trees, depth, rng),
        lambda forest: forest.predict([test.mr]).image,
        2,
    )
    for max_features in ("sqrt", 80):
        regressor = RandomForestRegressor(
            trees, max_depth=depth, min_samples_leaf=4, max_features=max_features, n_jobs=get_thread_count()
        )
        name = f"scikit-learn, max_features={max_features}"
        print_result(
            name,
            lambda regressor=regressor: regressor.fit(extract_features(), patches[:, : len(PATCH_OFFSETS)]),
            predict_volume_with_sklearn,
            1,
        )


def make_warped_ct(amplitude_mm, translation_mm=0.0):
    """Return a CT with a known deformation and added noise, the original CT, and a function for a warp's mean error."""
    ct = Volume.from_sitk(pelvis(3).ct)
    grid = ct.grid.crop(ct.grid.get_bounding_box(ct.grid.centre, 110)).with_spacing(1.5)
    moving = resample_volume(ct.with_array(normalize_hu(ct.array)), grid)
    truth = Warp(field=make_sinusoidal_warp(grid.scale_spacing(2), amplitude_mm, translation_mm).field)
    fixed = resample_with_scipy(moving, truth)
    fixed = fixed.with_array(np.float32(fixed.array + np.random.default_rng(0).normal(0, 0.02, grid.shape)).clip(0, 1))
    interior = (slice(16, -16, 4),) * 3
    points = grid.get_voxel_centres()[interior][fixed.array[interior] > 0.15]
    return fixed, moving, lambda warp: np.linalg.norm(warp.to_moving(points) - truth.to_moving(points), axis=1).mean()


def register_sitk_demons(fixed, moving, sigma, iterations):
    field = None
    for scale, count in zip((4, 2, 1), iterations, strict=True):
        fixed_level, moving_level = (sitk.BinShrink(volume.to_sitk(), [scale] * 3) for volume in (fixed, moving))
        demons_filter = sitk.DiffeomorphicDemonsRegistrationFilter()
        demons_filter.SetNumberOfIterations(count)
        demons_filter.SetStandardDeviations(sigma)
        demons_filter.SetNumberOfThreads(get_thread_count())
        initial_field = (
            [] if field is None else [sitk.Resample(field, fixed_level, useNearestNeighborExtrapolator=True)]
        )
        field = demons_filter.Execute(fixed_level, moving_level, *initial_field)
    return sitk.DisplacementFieldTransform(field)


def benchmark_demons():
    fixed, moving, compute_error = make_warped_ct(4)
    images = make_masked_image(fixed), make_masked_image(moving)
    field, seconds, _ = time_call(lambda: DemonsEngine(is_monomodal=True).register_images(*images, fixed.grid), 2)
    error_mm, initial_error_mm = compute_error(Warp(field=field)), compute_error(Warp())
    print(f"{'SynthReg':46} {seconds:5.2f} s, error {error_mm:.2f} mm, from {initial_error_mm:.2f}")
    for sigma, iterations in ((1, (10, 8, 2)), (1, (50, 25, 5)), (2, (50, 25, 5)), (1.5, (100, 50, 15))):
        transform, seconds, _ = time_call(partial(register_sitk_demons, fixed, moving, sigma, iterations))
        name = f"SimpleITK, sigma {sigma}, iterations {iterations}"
        print(f"{name:46} {seconds:5.2f} s, error {compute_error(Warp.from_sitk(transform, fixed.grid)):.2f} mm")


def benchmark_csbp():
    fixed, moving, compute_error = make_warped_ct(4, translation_mm=5)
    defaults, metric = (
        CsbpSettings(),
        ImageMetric(make_masked_image(fixed), make_masked_image(moving), fixed.grid, [Mind(1)]),
    )
    variants = {
        "default": (12, defaults),
        "1,000 sampled voxels per group, not 125": (12, replace(defaults, sample_count=1000)),
        "27 sampled voxels": (12, replace(defaults, sample_count=27)),
        "nodes every 2 voxels, not 4": (12, replace(defaults, stride=2, label_counts=(128, 48, 32, 16))),
        "4 times the labels kept": (12, replace(defaults, label_counts=(512, 192, 64))),
        "labels 2 voxels apart": (12, replace(defaults, max_label_count=1000)),
        "twice the range": (25, replace(defaults, max_label_count=50_000)),
    }
    for name, (search_mm, settings) in variants.items():
        field, seconds, _ = time_call(partial(run_belief_propagation, metric, Warp(), search_mm, settings), 2)
        tracemalloc.start()
        run_belief_propagation(metric, Warp(), search_mm, settings)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        label_count = len(make_displacement_labels(search_mm / 1.5, fixed.grid.shape, settings.max_label_count))
        spline_error = compute_error(Warp(field=fit_smoothing_spline(field, 1)))
        error_text = f"{compute_error(Warp(field=field)):.2f} mm, with the spline {spline_error:.2f}"
        print(f"{name:40} {label_count:6} labels, {seconds:5.2f} s, {peak_mb:4.0f} MB, error {error_text}")


if __name__ == "__main__":
    with limit_blas_threads():
        for benchmark in (benchmark_forest, benchmark_demons, benchmark_csbp):
            if benchmark.__name__.removeprefix("benchmark_") in sys.argv[1:] or len(sys.argv) == 1:
                benchmark()
