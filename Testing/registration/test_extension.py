"""A new engine, writer or descriptor needs one definition and at most one table row."""

import json

import numpy as np
import pytest

import SynthRegLib as synthreg
from SynthRegLib.engines.engine import Engine
from SynthRegLib.engines.linear import run_linear_registration
from SynthRegLib.export.writers import WRITERS
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.warp import Warp
from SynthRegLib.registration.methods import METHODS, make_fusion_method
from SynthRegLib.similarity.descriptors import Descriptor
from SynthRegLib.similarity.image_metric import ImageMetric
from Testing.results import GRID, get_translated_result, make_textured_pair, make_translation
from Testing.textures import GRIDS, compute_error_mm, make_masked_image, make_texture, resample_with_scipy

STEP_MM = np.array([1.0, -0.5, 0.25])
"""Above the convergence threshold of fusion, so that every iteration runs."""


class ToyEngine(Engine):
    def register_images(self, fixed, moving, grid):
        return Field.from_lps(np.broadcast_to(STEP_MM, (*grid.shape, 3)), grid)


class ToyDescriptor(Descriptor):
    """The distance from an intensity of 0.5, which is invariant to inverted contrast."""

    def write_lanes(self, intensity, noise, out):
        out[..., self.lanes.start] = 510 * np.abs(intensity - 0.5)
        return out


def write_digest(job, directory):
    (directory / "digest.txt").write_text(job.result.digest)


@pytest.fixture
def toy_method(monkeypatch):
    monkeypatch.setitem(METHODS, "toy", make_fusion_method(f"{__name__}:ToyEngine"))
    return "toy"


def compute_deformation_mm(result):
    """Return the displacement that the engine added to the rigid transform at the centre of the fixed scan."""
    return np.subtract(result.transform.TransformPoint(GRID.centre), result.rigid_transform.TransformPoint(GRID.centre))


def test_added_engine_field_appears_in_transform(toy_method):
    result = synthreg.register(*make_textured_pair(), method=toy_method)
    assert compute_deformation_mm(result) == pytest.approx(STEP_MM, abs=0.05)


@pytest.mark.parametrize(
    ("pathways", "fusion_iterations", "expected_iterations", "calls_per_iteration"),
    [
        ("none", None, 1, 1),
        ("none", 4, 4, 1),
        ("mr", 2, 2, 1),
        ("both", 1, 1, 2),
        ("both", None, Engine.default_fusion_iterations, 2),
    ],
)
def test_fusion_iterations_sets_engine_call_count(
    toy_method, monkeypatch, pathways, fusion_iterations, expected_iterations, calls_per_iteration
):
    calls, register = [], ToyEngine.register_images

    def record_call(*arguments):
        calls.append(arguments)
        return register(*arguments)

    monkeypatch.setattr(ToyEngine, "register_images", record_call)
    result = synthreg.register(
        *make_textured_pair(), method=toy_method, pathways=pathways, fusion_iterations=fusion_iterations
    )
    assert len(calls) == expected_iterations * calls_per_iteration
    assert compute_deformation_mm(result) == pytest.approx(expected_iterations * STEP_MM, abs=0.05)


def test_added_writer_file_appears_in_output_and_manifest(tmp_path, monkeypatch):
    monkeypatch.setitem(WRITERS, "Writing the digest", write_digest)
    get_translated_result().save(tmp_path)
    assert (tmp_path / "digest.txt").read_text() == get_translated_result().digest
    assert "digest.txt" in json.loads((tmp_path / "synthreg-outputs.json").read_bytes())["sha256"]


def test_added_writer_file_is_replaced_with_overwrite(tmp_path, monkeypatch):
    monkeypatch.setitem(WRITERS, "Writing the digest", write_digest)
    get_translated_result().save(tmp_path)
    second = synthreg.register(*make_textured_pair(), start=make_translation((6, -4, 3)))
    second.save(tmp_path, overwrite=True)
    assert (tmp_path / "digest.txt").read_text() == second.digest != get_translated_result().digest


def test_added_descriptor_recovers_translation_in_image_metric():
    grid, expected = GRIDS[3], make_translation((0.6, -0.4, 0.2))
    moving = make_texture(grid)
    fixed = moving.with_array(1 - resample_with_scipy(moving, expected).array)
    metric = ImageMetric(make_masked_image(fixed), make_masked_image(moving), grid, [ToyDescriptor(1, lanes=range(1))])
    assert compute_error_mm(Warp(run_linear_registration(metric, np.eye(4), False, 30)), expected, grid) < 0.1
