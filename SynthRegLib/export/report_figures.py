"""Renders the figures of the report."""

from typing import NamedTuple

import numpy as np

from SynthRegLib.export.slice_rendering import (
    OrthogonalView,
    Panels,
    apply_window,
    blend_green_magenta,
    encode_data_uri,
    estimate_window,
    make_checkerboard,
    overlay_color,
)
from SynthRegLib.formats.palette import get_segment_color
from SynthRegLib.grid.volume import Volume
from SynthRegLib.preprocessing.modality import AIR_HU, SOFT_TISSUE_WINDOW_HU
from SynthRegLib.qa.assessment import Assessment
from SynthRegLib.qa.criteria import CRITERIA

type _CaptionedPanels = tuple[str, str, Panels]

_MAX_STRUCTURE_FIGURES = 6
_BLUE, _RED, _YELLOW = (0.15, 0.45, 1.0), (1.0, 0.2, 0.15), (1.0, 0.85, 0.1)
_SYNTHETIC_CAPTIONS = {
    "synthetic_ct": ("Synthetic CT", "Predicted from the MR. It is not a scan, and not for dose calculation."),
    "synthetic_mr": ("Synthetic MR", "Predicted from the CT. It is not a scan."),
}


class Figure(NamedTuple):
    title: str
    caption: str
    uri: str


def render_figures(result: Assessment) -> dict[str, list[Figure]]:
    """Return the figures by section. The planes intersect the prostate, the first contour or the overlap's centre."""
    region = result.solution.overlap.crop_to_nonzero().grid
    indices = [index for index, segment in enumerate(result.segments) if segment.mask.array.any()]
    primary = min(indices, key=lambda index: result.drawn[index].role != "prostate", default=None)
    centre = region.centre if primary is None else result.segments[primary].mask.grid.centre
    view = OrthogonalView.from_point(centre, region.get_corner_points(), region.dimension)
    fixed = _render_greyscale(result, view, result.fixed.volume, 0)
    moving = _render_greyscale(result, view, result.record.warped, 1)
    before, rigid = (_render_greyscale(result, view, result.moving.volume, 1, stage) for stage in ("before", "rigid"))
    color_key = "The fixed scan is magenta, and the moving scan is green."
    outside_note = "" if any(panel.any() for panel in before) else " The moving scan lies outside these planes."
    line_key = "Propagated contours are solid" + (", and references are dashed." if result.reference else ".")
    sections = {
        "Alignment": [
            ("Before", color_key + outside_note, blend_green_magenta(fixed, before)),
            ("Rigid", color_key, blend_green_magenta(fixed, rigid)),
            ("After", color_key, blend_green_magenta(fixed, moving)),
            (
                "After, as a checkerboard",
                "Edges should be continuous between squares.",
                make_checkerboard(fixed, moving),
            ),
        ],
        "Contours and synthetic images": [
            ("Fixed scan", line_key * bool(indices), _draw_contours(result, view, fixed)),
            ("Warped moving scan", line_key * bool(indices), _draw_contours(result, view, moving)),
            *(
                (*texts, _render_greyscale(result, view, volume, result.record.get_scan_index(name)))
                for name, texts in _SYNTHETIC_CAPTIONS.items()
                if (volume := result.volume(name))
            ),
        ],
        "Deformation": _render_deformation(result, view, fixed),
    }
    worst = sorted(indices, key=lambda index: -result.trust.structures[index].doubt)[:_MAX_STRUCTURE_FIGURES]
    return {
        section: [Figure(title, caption, encode_data_uri(panels)) for title, caption, panels in figures]
        for section, figures in sections.items()
    } | {
        "The structures with the worst QA scores, at their worst points": [
            Figure(result.segments[index].name, line_key, render_structure_image(result, index)) for index in worst
        ]
    }


def render_structure_image(result: Assessment, index: int) -> str:
    """Return a data URI of the fixed scan and the contours around the worst point of structure `index`."""
    grid, worst_point = result.segments[index].mask.grid, result.trust.structures[index].worst_point
    point = grid.centre if worst_point is None else np.array(worst_point)
    view = OrthogonalView.from_point(point, np.vstack([grid.get_corner_points(), point]), grid.dimension, margin_mm=25)
    panels = _draw_contours(result, view, _render_greyscale(result, view, result.fixed.volume, 0))
    return encode_data_uri(view.draw_marker(panels, point))


def _render_greyscale(
    result: Assessment, view: OrthogonalView, volume: Volume, scan_index: int, stage: str = "before"
) -> Panels:
    """Window `volume`, which is in the units of the fixed scan (`scan_index` 0) or of the moving scan."""
    scan = result.solution.scans[scan_index]
    values = [panel - scan.hounsfield_offset for panel in view.sample_volume(volume, result.record.warps[stage])]
    window = estimate_window(values)
    if scan.modality == "ct" and window[0] < SOFT_TISSUE_WINDOW_HU[1] and window[1] > 20:
        has_lungs = np.mean([np.mean((panel > -900) & (panel < -500)) for panel in values]) > 0.1
        window = (AIR_HU, SOFT_TISSUE_WINDOW_HU[1]) if has_lungs else SOFT_TISSUE_WINDOW_HU
    return apply_window(values, window)


def _draw_contours(result: Assessment, view: OrthogonalView, panels: Panels) -> Panels:
    propagated = [(segment, get_segment_color(segment, index)) for index, segment in enumerate(result.segments)]
    references = [(segment, (1.0, 1.0, 1.0)) for segment in result.reference]
    return view.draw_contours(view.draw_contours(panels, propagated), references, is_dashed=True)


def _render_deformation(result: Assessment, view: OrthogonalView, fixed: Panels) -> list[_CaptionedPanels]:
    maps = result.record.maps

    def sample_overlap(volume: Volume, outside: float) -> Panels:
        pairs = zip(view.sample_volume(volume), view.sample_volume(maps.overlap), strict=True)
        return [np.where(overlap >= 0.5, panel, outside) for panel, overlap in pairs]

    log_jacobian = [np.log2(panel.clip(1e-3)) for panel in sample_overlap(maps.jacobian, 1)]
    caption = "Full red is 2 or more: twice the volume on the moving scan. Full blue is 0.5 or less. Grey is 1."
    figures = [("Jacobian", caption, overlay_color(fixed, log_jacobian, _BLUE, _RED))]
    for key, volume in (("pull_mm", maps.residual_mm), ("disagreement_mm", maps.disagreement_mm)):
        if volume:
            max_mm = CRITERIA[key].failure_threshold
            overlay = overlay_color(fixed, [panel / max_mm for panel in sample_overlap(volume, 0)], _YELLOW, _YELLOW)
            figures.append((CRITERIA[key].name.capitalize(), f"Full yellow is {max_mm:g} mm or more.", overlay))
    return figures
