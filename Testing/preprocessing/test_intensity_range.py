import numpy as np
import pytest

from SynthRegLib.grid.volume import Volume
from SynthRegLib.preprocessing.preprocessed_image import PreprocessedImage
from Testing.oblique import make_oblique_grid


@pytest.mark.parametrize("lesion_intensity", [800, 1500])
def test_bright_lesion_does_not_compress_muscle_to_level_of_air(lesion_intensity):
    grid = make_oblique_grid((60, 50, 30))
    values = np.abs(np.random.default_rng(0).normal(100, 5, grid.shape)).astype(np.float32)
    values[:, :8] /= 20
    values[5:20, 15:30, 5:20] = lesion_intensity
    scan = Volume(values, grid)
    assert np.median(PreprocessedImage(scan, "mr", True).overview.intensity.array) > 0.18
    assert np.median(PreprocessedImage(scan, "mr", True, clip_outliers=False).overview.intensity.array) < 0.13
