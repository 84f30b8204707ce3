"""Conversion between sRGB and DICOM's 16-bit CIELab (PS3.3 C.10.7.1.1), with the D65 white point that dcmqi uses."""

from collections.abc import Sequence

import numpy as np

_RGB_TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
_RGB_TO_RELATIVE_XYZ = _RGB_TO_XYZ / _RGB_TO_XYZ.sum(axis=1, keepdims=True)
_XYZ_TO_LAB = np.array([[0, 116, 0], [500, -500, 0], [0, 200, -200]])
_LAB_OFFSET, _LAB_SCALE = np.array([-16, 128, 128]), 0xFFFF / np.array([100, 255, 255])
_DELTA = 6 / 29


def encode_cielab(rgb: Sequence[float]) -> list[int]:
    """Return the 16-bit L*, a* and b* of `rgb`, whose channels are between 0 and 1."""
    srgb = np.asarray(rgb, float)
    xyz = _RGB_TO_RELATIVE_XYZ @ np.where(srgb > 0.04045, ((srgb + 0.055) / 1.055) ** 2.4, srgb / 12.92)
    compressed = np.where(xyz > _DELTA**3, np.cbrt(xyz), xyz / (3 * _DELTA**2) + 4 / 29)
    return np.rint((_XYZ_TO_LAB @ compressed + _LAB_OFFSET) * _LAB_SCALE).clip(0, 0xFFFF).astype(int).tolist()


def decode_cielab(encoded_lab: Sequence[int]) -> tuple[float, float, float]:
    """Invert `encode_cielab`, rounding to 8 bits per channel and clipping to the sRGB gamut."""
    compressed = np.linalg.solve(_XYZ_TO_LAB, np.asarray(encoded_lab) / _LAB_SCALE - _LAB_OFFSET)
    xyz = np.where(compressed > _DELTA, compressed**3, 3 * _DELTA**2 * (compressed - 4 / 29))
    linear = np.linalg.solve(_RGB_TO_RELATIVE_XYZ, xyz).clip(0, 1)
    srgb = np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)
    red, green, blue = (np.rint(255 * srgb) / 255).tolist()
    return red, green, blue
