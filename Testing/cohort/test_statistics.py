import pytest

from SynthRegLib.cohort.statistics import SampleStatistics, apply_holm_correction, run_paired_tests


def test_sample_statistics_ignore_none_values():
    assert SampleStatistics.from_values([1, None, 3]) == SampleStatistics(2, pytest.approx(2**0.5), 2)
    assert SampleStatistics.from_values([None]) == SampleStatistics(None, None, 0)


def test_holm_correction_scales_by_remaining_tests_and_is_monotonic():
    assert apply_holm_correction([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert apply_holm_correction([]) == []


def test_paired_tests_use_patients_as_samples_and_give_exact_p_value():
    rows = [
        {"patient": patient, "method": method, "dice": 0.5 + patient / 20 + gain * (patient + 1)}
        for patient in range(8)
        for method, gain in (("new", 0.001), ("old", 0), ("copy", 0))
        for _ in range(3)
    ]
    rows += [{"patient": 8, "method": "new", "dice": None}, {"patient": 8, "method": "old", "dice": 1.0}]
    improved, identical = run_paired_tests(rows, [("new", "old"), ("copy", "old"), ("absent", "old")])
    assert (improved.improved_count, improved.dice_difference.count, improved.dice_difference.mean) == (
        8,
        8,
        pytest.approx(0.0045),
    )
    assert (improved.p_value, improved.adjusted_p_value) == pytest.approx((2 / 2**8, 4 / 2**8))
    assert (identical.improved_count, identical.p_value) == (0, 1)
