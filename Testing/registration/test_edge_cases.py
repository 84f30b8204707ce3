"""The transform is invariant to the storage layout, and robust to artifacts that occur in only one scan."""

import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage

import SynthRegLib
from SynthRegLib.errors import InputError
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp
from SynthRegLib.phantom import pelvis
from SynthRegLib.registration.image_pair import ImagePair, preprocess_scans
from SynthRegLib.registration.stiffness import create_stiffness_model
from Testing.results import make_translation

TOLERANCE_MM = 0.5


@pytest.fixture(scope="module")
def phantom():
    return pelvis(seed=1, spacing_mm=2)


def register_and_map_points(phantom, ct=None, mr=None, **options):
    result = SynthRegLib.register(phantom.ct if ct is None else ct, phantom.mr if mr is None else mr, **options)
    return result.solution.warp.to_moving(phantom.ct_points)


@pytest.fixture(scope="module")
def baseline_points(phantom):
    return register_and_map_points(phantom)


def compute_mean_distance_mm(actual, expected):
    return np.linalg.norm(actual - expected, axis=1).mean()


def modify_voxels(image, modification):
    volume = Volume.from_sitk(image)
    return volume.with_array(
        modification(volume.array.copy(), volume.grid.get_voxel_centres() - volume.grid.centre)
    ).to_sitk()


def pad_image(image, value):
    return sitk.ConstantPad(image, (9, 4, 2), (3, 12, 5), value)


def add_nans(array, points):
    return np.where(np.random.default_rng(0).random(array.shape) < 1e-3, np.nan, array)


def add_couch(image):
    def draw_couch(array, points):
        array[:, -14:] = -850  # foam
        array[:, -9:-7] = array[:, -3:-1] = 300
        return array

    return modify_voxels(sitk.ConstantPad(image, (0, 0, 0), (0, 14, 0), -1000), draw_couch)


def add_gold_seeds(phantom):
    ct, prostate = Volume.from_sitk(phantom.ct), np.argwhere(sitk.GetArrayFromImage(phantom.ct_contours["prostate"]))
    array = ct.array.copy()
    array[*prostate[np.random.default_rng(0).integers(len(prostate), size=3)].T] = 8000
    return ct.with_array(array).to_sitk()


def add_metal_hip(array, points):
    return np.where((array > 150) & (points[..., 0] > 70) & (np.abs(points[..., 2]) < 30), 3071, array)


def add_contrast_agent(phantom, hu, posterior_offset_mm=-np.inf):
    """Return the CT with `hu` added to the urine more than `posterior_offset_mm` behind the bladder's centre."""
    bladder = Volume.from_sitk(phantom.ct_contours["bladder"])
    is_posterior = (
        bladder.grid.get_voxel_centres()[..., 1] > bladder.crop_to_nonzero().grid.centre[1] + posterior_offset_mm
    )
    urine = ndimage.distance_transform_edt(bladder.array, bladder.grid.spacing_mm) > 4
    return modify_voxels(
        phantom.ct, lambda array, _: np.int16(array + hu * ndimage.gaussian_filter(urine * is_posterior * 1.0, 0.5))
    )


STORAGE_VARIANTS = {
    "sagittal MR": lambda phantom: {"mr": sitk.DICOMOrient(phantom.mr, "PIL")},
    "feet-first CT": lambda phantom: {"ct": sitk.DICOMOrient(phantom.ct, "RPI")},
    "MR times 0.001": lambda phantom: {"mr": modify_voxels(phantom.mr, lambda array, _: array * 0.001)},
    "MR times 1000": lambda phantom: {"mr": modify_voxels(phantom.mr, lambda array, _: array * 1000.0)},
    "padded MR": lambda phantom: {"mr": pad_image(phantom.mr, 0)},
    "4D MR": lambda phantom: {"mr": sitk.JoinSeries([phantom.mr])},
    **{
        f"CT padded with {value}": lambda phantom, value=value: {"ct": pad_image(phantom.ct, value)}
        for value in (-1000, -2000, -3024, -32768)
    },
}
ARTIFACTS = {
    "uint8 MR": lambda phantom: {"mr": modify_voxels(phantom.mr, lambda array, _: np.uint8(array / array.max() * 255))},
    "biased MR": lambda phantom: {
        "mr": modify_voxels(
            phantom.mr, lambda array, points: array * np.exp(points[..., 1] / 200 + points[..., 0] / 400)
        )
    },
    "NaN in the MR": lambda phantom: {"mr": modify_voxels(phantom.mr, add_nans)},
    "round CT": lambda phantom: {
        "ct": modify_voxels(
            phantom.ct, lambda array, points: np.where(np.hypot(points[..., 0], points[..., 1]) > 165, -3024, array)
        )
    },
    "couch": lambda phantom: {"ct": add_couch(phantom.ct)},
    "gold seeds": lambda phantom: {"ct": add_gold_seeds(phantom)},
    "metal hip": lambda phantom: {"ct": modify_voxels(phantom.ct, add_metal_hip)},
    "contrast in the bladder": lambda phantom: {"ct": add_contrast_agent(phantom, 250)},
    "dense contrast, settled": lambda phantom: {"ct": add_contrast_agent(phantom, 900, 0)},
}


def test_register_baseline_pair_has_low_landmark_error(phantom, baseline_points):
    assert compute_mean_distance_mm(baseline_points, phantom.mr_points) < 1.6


@pytest.mark.parametrize("modification", STORAGE_VARIANTS)
def test_register_is_invariant_to_storage_layout(phantom, baseline_points, modification):
    np.testing.assert_allclose(
        register_and_map_points(phantom, **STORAGE_VARIANTS[modification](phantom)), baseline_points, atol=0.05
    )


@pytest.mark.parametrize("modification", ARTIFACTS)
def test_register_with_artifact_matches_baseline(phantom, baseline_points, modification):
    assert (
        compute_mean_distance_mm(register_and_map_points(phantom, **ARTIFACTS[modification](phantom)), baseline_points)
        < TOLERANCE_MM
    )


@pytest.mark.parametrize("moving", ["ct", "mr"])
def test_stiffness_model_ignores_contrast_agent_and_keeps_marrow_stiff(phantom, moving):
    def compute_stiffness(ct):
        scans = Volume.from_sitk(ct), Volume.from_sitk(ct if moving == "ct" else phantom.mr)
        pair = ImagePair.from_overlap(*preprocess_scans(*scans, ("ct", moving)), Warp())
        return create_stiffness_model(pair, {})(Warp(), scans[0].grid)

    baseline = compute_stiffness(phantom.ct)
    assert np.median(baseline[np.abs(Volume.from_sitk(phantom.ct).array - 200) < 30]) > 5
    np.testing.assert_allclose(compute_stiffness(add_contrast_agent(phantom, 200)), baseline, atol=0.01)


def test_preprocessing_removes_couch_and_tissue_in_ct_air_keeps_unit_stiffness(phantom):
    ct = Volume.from_sitk(add_couch(phantom.ct))
    scans = preprocess_scans(ct, Volume.from_sitk(phantom.mr), ("ct", "mr"))
    assert resample_volume(scans[0].overview.intensity, ct.grid).array[:, -8:].max() < 0.01

    pair, translation = ImagePair.from_overlap(*scans, Warp()), make_translation((0, 60, 0))
    is_air = resample_volume(ct, pair.grid).array < -950
    tissue = pair.moving.resample(pair.grid, translation).intensity.array > 0.3
    assert np.median(create_stiffness_model(pair, {})(translation, pair.grid)[is_air & tissue]) == pytest.approx(1)


def test_register_is_invariant_to_800_mm_origin_offset(phantom, baseline_points):
    distant_mr, offset = sitk.Image(phantom.mr), np.array([130.0, -250, 750])
    distant_mr.SetOrigin(distant_mr.GetOrigin() + offset)
    assert (
        compute_mean_distance_mm(register_and_map_points(phantom, mr=distant_mr) - offset, baseline_points)
        < TOLERANCE_MM
    )


def extract_slab(phantom, thickness_mm, tilt):
    """Return a tilted MR slab through the prostate, and a mask of the landmarks at least 6 mm inside it."""
    centre = Volume.from_sitk(phantom.mr_contours["prostate"]).crop_to_nonzero().grid.centre
    rotation = np.reshape(sitk.Euler3DTransform((0, 0, 0), tilt, 0, 0).GetMatrix(), (3, 3))
    size = np.array([90, 90, thickness_mm // 3])
    origin = centre - rotation @ ((size - 1) * (2, 2, 3) / 2)
    slab = sitk.Resample(
        phantom.mr, size.tolist(), sitk.Transform(), sitk.sitkLinear, origin, (2, 2, 3), rotation.ravel()
    )
    return slab, np.abs((phantom.mr_points - centre) @ rotation[:, 2]) < thickness_mm / 2 - 6


def test_register_locates_thin_slab_with_and_without_zero_padding(phantom):
    slab, inside = extract_slab(phantom, 60, 0.3)
    unpadded_points, padded_points = (
        register_and_map_points(phantom, mr=mr)[inside] for mr in (slab, sitk.Resample(slab, phantom.mr))
    )
    assert compute_mean_distance_mm(unpadded_points, phantom.mr_points[inside]) < 2
    assert compute_mean_distance_mm(padded_points, phantom.mr_points[inside]) < 2


def test_register_rejects_ct_of_different_body_region(phantom):
    prostate = Volume.from_sitk(phantom.ct_contours["prostate"]).crop_to_nonzero().grid.centre
    superior_ct = phantom.ct[:, :, phantom.ct.TransformPhysicalPointToIndex(np.add(prostate, (0, 0, 55)))[2] :]
    with pytest.raises(InputError, match="does not seem to show the body region"):
        SynthRegLib.register(superior_ct, extract_slab(phantom, 45, 0)[0])


def test_register_rejects_ambiguous_position_unless_header_matches_a_candidate(phantom):
    ct, (slab, inside) = Volume.from_sitk(phantom.ct), extract_slab(phantom, 60, 0)
    duplicated_ct = Volume(
        np.concatenate([ct.array] * 2), ct.grid.make_subgrid(0, np.multiply(ct.grid.shape, (2, 1, 1)))
    ).to_sitk()
    assert (
        compute_mean_distance_mm(
            register_and_map_points(phantom, duplicated_ct, slab)[inside], phantom.mr_points[inside]
        )
        < 2
    )
    slab.SetOrigin(np.add(slab.GetOrigin(), 900))
    with pytest.raises(InputError, match="more than one position"):
        SynthRegLib.register(duplicated_ct, slab)


def make_blank_image():
    image = sitk.Image((80, 70, 60), sitk.sitkInt16)
    image.SetSpacing((2, 2, 2))
    return image


def test_register_aligns_noiseless_phantom_by_its_surface():
    def render_phantom(inside, outside, translation):
        def compute_intensities(array, points):
            box = np.all(np.abs(points - translation) < (40, 25, 30), axis=-1)
            return np.int16(
                np.where(box | (np.linalg.norm(points - translation - (30, 20, 0), axis=-1) < 22), inside, outside)
            )

        return modify_voxels(make_blank_image(), compute_intensities)

    transform = SynthRegLib.register(
        render_phantom(40, -1000, 0), render_phantom(500, 0, np.array((8, -4, 6)))
    ).transform
    assert transform.TransformPoint((80, 70, 60)) == pytest.approx((88, 66, 66), abs=0.5)


def test_register_gives_same_transform_with_and_without_noise(monkeypatch):
    def map_landmarks(noise_sigma):
        monkeypatch.setattr("SynthRegLib.phantom.patient._CT_NOISE_HU", noise_sigma)
        monkeypatch.setattr("SynthRegLib.phantom.patient._MR_NOISE_SIGMA", 2 * noise_sigma)
        return register_and_map_points(pelvis(seed=0, spacing_mm=3))

    assert 0 < compute_mean_distance_mm(map_landmarks(0), map_landmarks(3)) < TOLERANCE_MM


def test_rigid_stage_aligns_interior_when_body_surface_is_displaced():
    def render_phantom(air, tissue, bone, surface_offset):
        def compute_intensities(array, points):
            body = np.linalg.norm((points - surface_offset) / (70, 55, 50), axis=-1) < 1
            inside = np.linalg.norm(np.abs(points) - (20, 13, 12), axis=-1) < 9
            return np.int16(np.random.default_rng(bone).normal(np.select([inside, body], [bone, tissue], air), 15))

        return modify_voxels(make_blank_image(), compute_intensities)

    result = SynthRegLib.register(
        render_phantom(-1000, 40, 600, 0), render_phantom(0, 500, 50, np.array((0, 4, 0))), method="rigid"
    )
    assert result.transform.TransformPoint((80, 70, 60)) == pytest.approx((80, 70, 60), abs=1)


def test_register_is_independent_of_thread_count(phantom, baseline_points, monkeypatch):
    for thread_count in (1, 4):
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", thread_count)
        np.testing.assert_array_equal(register_and_map_points(phantom), baseline_points)


CONCURRENT_REGISTRATION_SCRIPT = """
from concurrent.futures import ThreadPoolExecutor
import SynthRegLib
from SynthRegLib.phantom import pelvis
patient = pelvis(spacing_mm=4)
print(len(set(ThreadPoolExecutor(2).map(lambda _: SynthRegLib.register(patient.ct, patient.mr).digest, range(2)))))
"""


def run_python(code, **environment):
    process = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_register_is_thread_safe_and_second_process_uses_kernel_cache():
    assert run_python(CONCURRENT_REGISTRATION_SCRIPT, NUMBA_THREADING_LAYER="workqueue") == "1\n"
    log = run_python(CONCURRENT_REGISTRATION_SCRIPT, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in log
    assert "data saved" not in log


def test_kernels_run_with_unwritable_cache_directory(tmp_path):
    (tmp_path / "file").touch()
    code = "import numpy; from SynthRegLib.grid.smooth import apply_box_filter\n"
    code += "print(apply_box_filter(numpy.ones((2, 2, 2)), 1).sum())"
    assert float(run_python(code, NUMBA_CACHE_DIR=str(tmp_path / "file" / "cache"))) == pytest.approx(8)
