"""Rendering of three orthogonal planes as one image for HTML pages, with the patient's right on the left."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import Image, ImageDraw

from SynthRegLib.contours.segment import Segment
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.resample import resample_volume
from SynthRegLib.grid.volume import Volume
from SynthRegLib.grid.warp import Warp

type Color = tuple[float, float, float]
type Window = tuple[float, float]
type Panels = list[np.ndarray]
"""One array per plane: scalar values of shape (rows, columns), or RGB in [0, 1] of shape (rows, columns, 3)."""

_WIDTH_PX = 1080
_MAX_HEIGHT_PX = 420
_GAP_PX = 6
_DASH_PX = 5
# Per plane: the LPS axis of the rows, its sign, the axis of the columns, and the top and left orientation labels.
_PLANES = ((1, 1, 0, "AR"), (2, -1, 0, "SR"), (2, -1, 1, "SA"))


@dataclass(frozen=True)
class OrthogonalView:
    planes: list[Grid]

    @classmethod
    def from_point(cls, point: np.ndarray, corners: np.ndarray, dimension: int, margin_mm: float = 0) -> OrthogonalView:
        """Return the axial, coronal and sagittal planes through `point` that span `corners`; one plane in 2D."""
        low, high = corners.min(axis=0) - margin_mm, corners.max(axis=0) + margin_mm
        extent, layouts = np.maximum(high - low, 1e-3), _PLANES if dimension == 3 else _PLANES[:1]
        total_width_mm, max_height_mm = (
            sum(extent[layout[2]] for layout in layouts),
            max(extent[layout[0]] for layout in layouts),
        )
        pixel_mm = max(total_width_mm / _WIDTH_PX, max_height_mm / _MAX_HEIGHT_PX)
        planes = []
        for row_axis, sign, column_axis, _ in layouts:
            matrix = np.zeros((4, 4))
            matrix[[3 - row_axis - column_axis, row_axis, column_axis], [0, 1, 2]] = pixel_mm, sign * pixel_mm, pixel_mm
            matrix[:, 3] = *point, 1
            matrix[[row_axis, column_axis], 3] = (low if sign > 0 else high)[row_axis], low[column_axis]
            planes.append(Grid((1, *(int(extent[axis] / pixel_mm) + 1 for axis in (row_axis, column_axis))), matrix))
        return cls(planes)

    def sample_volume(self, volume: Volume, rigid: Warp | None = None) -> Panels:
        """Return `volume` sampled on each plane, with NaN outside its field of view."""
        panels = (_resample_plane(volume, plane, rigid or Warp(), np.inf) for plane in self.planes)
        return [np.where(np.isfinite(panel), panel, np.nan) for panel in panels]

    def draw_marker(self, panels: Panels, point: np.ndarray) -> Panels:
        """Return a copy of `panels` with a crosshair at `point`."""
        annotated = [panel.copy() for panel in panels]
        for plane, panel in zip(self.planes, annotated, strict=True):
            row_distance, column_distance = np.abs(
                np.indices(panel.shape[:2]).T - np.rint(plane.get_continuous_indices(point)[1:])
            ).T
            panel[
                (row_distance * column_distance == 0)
                & (row_distance + column_distance > 5)
                & (row_distance + column_distance < 16)
            ] = 1, 0.85, 0.3
        return annotated

    def draw_contours(
        self, panels: Panels, segments: Sequence[tuple[Segment, Color]], is_dashed: bool = False
    ) -> Panels:
        annotated = [panel.copy() for panel in panels]
        for plane, panel in zip(self.planes, annotated, strict=True):
            for segment, color in segments:
                source = segment.coverage or segment.mask
                padded_grid = source.grid.pad(source.grid.spacing_mm.max())
                if (box := plane.get_bounding_box(padded_grid.get_corner_points())) is None:
                    continue
                edge = _find_boundary_pixels(_resample_plane(source, plane.crop(box), Warp(), 0) >= 0.5)
                if is_dashed:
                    edge &= (np.indices(edge.shape) // _DASH_PX).sum(axis=0) % 2 == 0
                panel[box[1:]][edge] = color
        return annotated


def estimate_window(panels: Panels) -> Window:
    values = np.concatenate([panel[np.isfinite(panel)] for panel in panels])[::7]
    low, high = np.percentile(values, (1, 99.5)) if values.size else (0, 1)
    return float(low), float(high if high > low else low + 1)


def apply_window(panels: Panels, window: Window) -> Panels:
    low, high = window
    return [np.nan_to_num((panel - low) / (high - low)).clip(0, 1)[..., None].repeat(3, axis=2) for panel in panels]


def blend_green_magenta(fixed: Panels, moving: Panels) -> Panels:
    return [np.where((False, True, False), green, magenta) for magenta, green in zip(fixed, moving, strict=True)]


def make_checkerboard(fixed: Panels, moving: Panels, square_px: int = 48) -> Panels:
    odd_squares = [(np.indices(panel.shape[:2]) // square_px).sum(axis=0)[..., None] % 2 for panel in fixed]
    return [np.where(*arguments) for arguments in zip(odd_squares, moving, fixed, strict=True)]


def overlay_color(background: Panels, overlays: Panels, negative_color: Color, positive_color: Color) -> Panels:
    """Return `background` blended with a colour for `overlays` in [-1, 1]. The overlay is transparent at 0."""
    signed_opacities = [np.nan_to_num(overlay).clip(-1, 1)[..., None] for overlay in overlays]
    return [
        0.7 * panel * (1 - np.abs(opacity)) + np.abs(opacity) * np.where(opacity < 0, negative_color, positive_color)
        for panel, opacity in zip(background, signed_opacities, strict=True)
    ]


def encode_data_uri(panels: Panels) -> str:
    height = max(len(panel) for panel in panels)
    montage = Image.new("RGB", (sum(panel.shape[1] + _GAP_PX for panel in panels) - _GAP_PX, height))
    canvas, left = ImageDraw.Draw(montage), 0
    for panel, (*_, labels) in zip(panels, _PLANES, strict=False):
        top = (height - len(panel)) // 2
        montage.paste(Image.fromarray((255 * panel).astype(np.uint8)), (left, top))
        if len(panels) > 1:
            canvas.text((left + panel.shape[1] // 2, top + 2), labels[0], "#ffd84d", font_size=14)
            canvas.text((left + 3, height // 2 - 7), labels[1], "#ffd84d", font_size=14)
        left += panel.shape[1] + _GAP_PX
    encoded = BytesIO()
    montage.save(encoded, "JPEG", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _resample_plane(volume: Volume, plane: Grid, rigid: Warp, fill: float) -> np.ndarray:
    """Return `volume` on `plane`. It is cropped to the plane first, because resampling copies its source to float32."""
    box = volume.grid.get_bounding_box(rigid.to_moving(plane.get_corner_points()))
    if box is None:
        return np.full(plane.shape[1:], fill, np.float32)
    return resample_volume(volume.crop(box), plane, rigid, fill).array[0]


def _find_boundary_pixels(inside: np.ndarray) -> np.ndarray:
    """Return the pixels on both sides of the boundary of the mask `inside`."""
    edge = np.zeros_like(inside)
    for destination, source in ((edge, inside), (edge.T, inside.T)):
        transitions = source[1:] != source[:-1]
        destination[1:] |= transitions
        destination[:-1] |= transitions
    return edge
