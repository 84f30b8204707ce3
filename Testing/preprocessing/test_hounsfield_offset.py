"""CTs whose values are not stored as Hounsfield units."""

import numpy as np
import pytest

from SynthRegLib import register
from SynthRegLib.grid.volume import Volume
from SynthRegLib.phantom import pelvis
from SynthRegLib.preprocessing.modality import detect_modality, find_hounsfield_offset


@pytest.fixture(scope="module")
def scans():
    phantom = pelvis(spacing_mm=5)
    return Volume.from_sitk(phantom.ct), Volume.from_sitk(phantom.mr)


@pytest.mark.parametrize("offset", [0, 1000, 1024])
@pytest.mark.parametrize("is_unsigned", [False, True])
def test_find_hounsfield_offset_returns_stored_offset(scans, offset, is_unsigned):
    values = scans[0].array + offset
    ct = scans[0].with_array(values.clip(0).astype(np.uint16) if is_unsigned and offset else values)
    assert (detect_modality(ct), find_hounsfield_offset(ct)) == ("ct", offset)


@pytest.mark.parametrize("air_value", [0, -1000])
def test_guess_modality_classifies_noisy_cone_beam_ct_with_cupping_as_ct(scans, air_value):
    ct = scans[0]
    gain = 0.8 + 0.15 * np.linspace(-1, 1, ct.grid.shape[2]) ** 2
    values = (ct.array + 1000).clip(0) * gain + np.random.default_rng(0).normal(air_value, 30, ct.grid.shape)
    assert detect_modality(ct.with_array(values)) == "ct"


def test_guess_modality_classifies_mr_at_any_scale_as_mr(scans):
    mr = scans[1]
    assert {detect_modality(mr.with_array(mr.array * scale)) for scale in np.geomspace(0.2, 20, 60)} == {"mr"}


@pytest.mark.parametrize("ct_is_fixed", [True, False])
def test_register_offset_ct_gives_same_transform_and_outputs_in_stored_units(scans, ct_is_fixed):
    ct, mr = scans
    expected, actual = (
        register(*(ct_variant, mr)[:: 1 if ct_is_fixed else -1])
        for ct_variant in (ct, ct.with_array(ct.array + np.int16(1024)))
    )
    assert actual.digest == expected.digest
    for name in ["synthetic_ct"] if ct_is_fixed else ["synthetic_ct", "warped"]:
        np.testing.assert_allclose(actual.volume(name).array, expected.volume(name).array + 1024, atol=1)
