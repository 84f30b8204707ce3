"""Default colours for segments that have none."""

from colorsys import hsv_to_rgb

from SynthRegLib.contours.segment import Segment

# The golden angle as a fraction of the hue circle. It separates the hues of consecutive segments.
_GOLDEN_ANGLE = 0.381966


def get_segment_color(segment: Segment, index: int) -> tuple[float, float, float]:
    return segment.color or hsv_to_rgb(index * _GOLDEN_ANGLE % 1, 0.7, 0.95)
