import json
import pickle

import numba
import numpy as np
import pytest

from SynthRegLib.api import register
from SynthRegLib.errors import InputError
from SynthRegLib.grid.volume import Volume
from SynthRegLib.phantom import pelvis
from SynthRegLib.registration.training_data import compute_synthesis_errors, make_training_example
from SynthRegLib.synthesis.autocontext import make_channels, predict_layers
from SynthRegLib.synthesis.model import Model
from SynthRegLib.synthesis.settings import ForestSettings
from SynthRegLib.synthesis.training import train_model

SETTINGS = ForestSettings(trees_to_ct=9, trees_to_mr=9, depth=10, samples=60_000, features=128, spacing_mm=4)


@pytest.fixture(scope="module")
def examples():
    def make_aligned_example(patient):
        ct, mr = Volume.from_sitk(patient.ct), Volume.from_sitk(patient.mr)
        return make_training_example(ct, mr, register(ct, mr, pathways="none").solution.warp, 4)

    return [make_aligned_example(pelvis(seed, spacing_mm=4)) for seed in range(1, 7)]


@pytest.fixture(scope="module")
def model(examples):
    return train_model(examples[:-1], SETTINGS)


@pytest.fixture
def model_path(model, tmp_path):
    model.save(tmp_path / "site.model")
    return tmp_path / "site.model"


def rewrite_arrays(path, **changes):
    with np.load(path) as stored:
        arrays = {name: changes.get(name.replace(".", "_"), lambda array: array)(stored[name]) for name in stored}
    with path.open("wb") as file:
        np.savez(file, **arrays)


def test_second_layer_reduces_error_on_held_out_patient(model, examples):
    first, second = compute_synthesis_errors(model, examples[-1])
    assert second["ct_mae_hu"] < first["ct_mae_hu"] < 80


def test_trained_forest_is_independent_of_thread_count(model, examples, monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 1 if numba.config.NUMBA_NUM_THREADS > 1 else 4)
    retrained = train_model(examples[:-1], SETTINGS)
    np.testing.assert_array_equal(retrained.to_mr[-1].leaves, model.to_mr[-1].leaves)


def test_saved_and_loaded_model_gives_identical_errors(model, model_path, examples):
    loaded = Model.load(model_path)
    assert (loaded.settings, loaded.held_out) == (model.settings, model.held_out)
    assert compute_synthesis_errors(loaded, examples[-1]) == compute_synthesis_errors(model, examples[-1])


def test_model_is_used_for_training_sequence_and_skipped_for_other_sequence(model, small_phantom):
    ct, mr = Volume.from_sitk(small_phantom.ct), Volume.from_sitk(small_phantom.mr)
    inverted = mr.with_array(np.where(mr.array > 0.08 * mr.array.max(), 1.1 * mr.array.max() - mr.array, mr.array))
    assert register(ct, mr, method="rigid", model=model).solution.notes == ()
    assert "unlike" in register(ct, inverted, method="rigid", model=model).solution.notes[0]


def set_future_version(header):
    return np.frombuffer(json.dumps(json.loads(header.tobytes()) | {"format_version": 3}).encode(), np.uint8)


@pytest.mark.parametrize(
    ("corrupt", "cause"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "not a valid model"),
        (lambda path: path.write_bytes(pickle.dumps({})), "not a valid model"),
        (lambda path: rewrite_arrays(path, header=set_future_version), "version 3"),
        (lambda path: rewrite_arrays(path, to_ct_0_features=lambda array: array + 128), "out of range"),
        (
            lambda path: rewrite_arrays(
                path, to_mr_0_bank=lambda array: np.where(np.arange(6) == 0, SETTINGS.channel_count, array)
            ),
            "out of range",
        ),
        (lambda path: rewrite_arrays(path, to_mr_1_leaves=lambda array: array[:, :5]), "shape"),
        (
            lambda path: rewrite_arrays(path, to_mr_1_leaves=lambda array: array[:1, :1].astype(object)),
            "not a valid model",
        ),
    ],
)
def test_load_corrupt_model_raises_error_with_path_and_cause(model_path, corrupt, cause):
    corrupt(model_path)
    with pytest.raises(InputError, match=rf"site\.model.*{cause}"):
        Model.load(model_path)


def test_model_with_random_corruption_predicts_or_raises_input_error(model_path, examples):
    rng, original_bytes, outcomes = np.random.default_rng(0), model_path.read_bytes(), set()

    def corrupt_bytes(array):
        array.reshape(-1).view(np.uint8)[rng.integers(array.nbytes, size=2)] = rng.integers(256, size=2)
        return array

    for name in ["header", "to_ct_0_bank", "to_ct_1_bank", "to_ct_1_features", "to_ct_0_thresholds"] * 6:
        model_path.write_bytes(original_bytes)
        rewrite_arrays(model_path, **{name: corrupt_bytes})
        try:
            loaded = Model.load(model_path)
            outcomes.add(
                list(predict_layers(loaded.to_ct, make_channels(examples[0].mr[:9].copy(), loaded.settings)))[-1].shape
            )
        except InputError:
            outcomes.add("rejected")
    assert outcomes == {"rejected", examples[0].mr[:9].shape}
