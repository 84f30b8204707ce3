"""Renders the manual's screenshots of the demo patient: `python -m Testing.module.screenshots [DIRECTORY]`."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from Testing.module.harness.application import User
from Testing.module.harness.pythonqt import application, qt
from Testing.module.harness.slices import SliceView

ROOT = Path(__file__).parents[2]
_VIEW_PIXELS, _PANEL_WIDTH, _GAP_PIXELS = (360, 320), 520, 4
_VIEW_GRIDS = {"synthesis": [["Red", "Slice4"], ["Green", "Yellow"]]}
_TWO_PANE_MODES = ("side_by_side", "rigid", "original")


def _render_captioned_view(view):
    image = Image.fromarray(view.render())
    ImageDraw.Draw(image).text((5, image.height - 18), view.caption, font_size=12, stroke_width=2, stroke_fill=0)
    return np.pad(image, [(0, _GAP_PIXELS), (0, _GAP_PIXELS), (0, 0)], constant_values=255)


def render_views(views, view):
    rows = _VIEW_GRIDS.get(view, [["Red", "Yellow"] if view in _TWO_PANE_MODES else ["Red", "Green", "Yellow"]])
    tiles = [[_render_captioned_view(views[name]) for name in row] for row in rows]
    return Image.fromarray(np.vstack([np.hstack(row) for row in tiles])[:-_GAP_PIXELS, :-_GAP_PIXELS])


def render_panel(user):
    for _ in range(2):  # word-wrapped labels reach their final height in the second layout pass
        user.wait_until_idle()
        layout = user.window.layout()
        user.window.setFixedSize(_PANEL_WIDTH, layout.totalHeightForWidth(_PANEL_WIDTH))
    user.wait_until_idle()
    image = user.window.grab().toImage()
    data = image.constBits().asstring(image.sizeInBytes())
    return Image.frombuffer("RGB", (image.width(), image.height()), data, "raw", "BGRX")


def generate_screenshots(user):
    """Yield the name and image of each screenshot, in workflow order."""
    panel = user.panel
    views = {name: SliceView(name, _VIEW_PIXELS) for name in ("Red", "Green", "Yellow", "Slice4")}
    try:
        user.click_button(panel.scans.demo_button)
        panel.advanced.widget.collapsed = False
        yield "panel-start", render_panel(user)
        panel.advanced.widget.collapsed = True
        user.click_button(panel.scans.register_button)
        yield "panel-result", render_panel(user)
        for view, button in panel.review.view_buttons.items():
            user.click_button(button)
            yield view.replace("_", "-"), render_views(views, view)
        for section in (panel.scans, panel.review, panel.contour, panel.refinement, panel.export):
            section.widget.collapsed = section in (panel.scans, panel.review)
        yield "panel-finish", render_panel(user)
    finally:
        for view in views.values():
            view.close()


def main(output_directory=None):
    target = Path(output_directory or ROOT / "docs" / "images")
    target.mkdir(parents=True, exist_ok=True)
    application.setFont(qt.QFont("DejaVu Sans", 9))
    user = User()
    screenshots = dict(generate_screenshots(user))
    user.close_module()
    del screenshots["flicker"]  # a single frame shows only the warped MR
    for name, image in screenshots.items():
        image.save(target / f"{name}.png") if "panel" in name else image.save(target / f"{name}.jpg", quality=88)
    if output_directory is None:
        panel, views = screenshots["panel-result"], screenshots["side-by-side"]
        views = views.resize((views.width * 3 // 2, views.height * 3 // 2), Image.Resampling.LANCZOS)
        composite = Image.new("RGB", (panel.width + views.width, panel.height))
        composite.paste(panel)
        composite.paste(views, (panel.width, (composite.height - views.height) // 2))
        composite.save(ROOT / "Resources" / "Screenshot.png", optimize=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
