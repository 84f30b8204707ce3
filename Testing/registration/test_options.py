"""`register` rejects each option that its method would ignore."""

import pytest

import SynthRegLib as synthreg
from SynthRegLib.registration.methods import METHODS
from Testing.results import GRID, TRANSLATION_MM, make_sphere_segment, make_textured_pair, make_translation

START = {"start": make_translation()}
MATCH_ON = {"contours": [make_sphere_segment("organ")], "match_on": "organ"}
UNSUPPORTED_OPTIONS = [
    *(("rigid_prostate", method, {"rigid_prostate": True, "method": method}) for method in ("demons", "syn", "csbp")),
    ("fusion_iterations", "auto", {"fusion_iterations": 2}),
    ("subvoxel", "auto", {"subvoxel": "spline"}),
    *(("match_on", method, MATCH_ON | {"method": method}) for method in METHODS if method != "rigid"),
    ("method", "start", START | {"method": "rigid"}),
    ("placement", "start", START | {"placement": "keep"}),
    ("match_on", "start", START | MATCH_ON),
    ("layers", "pathways", {"layers": 1, "pathways": "none"}),
    ("model", "pathways", {"model": "site.model", "pathways": "none"}),
    ("match_margin_mm", "match_on", {"match_margin_mm": 5, "method": "rigid"}),
]


@pytest.mark.parametrize(
    ("option", "cause", "keywords"),
    UNSUPPORTED_OPTIONS,
    ids=[f"{option}-{cause}" for option, cause, _ in UNSUPPORTED_OPTIONS],
)
def test_register_rejects_option_without_effect_and_names_it(option, cause, keywords):
    with pytest.raises(synthreg.InputError, match=f"^{option} has no effect with.*{cause}"):
        synthreg.register(*make_textured_pair(), **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {"method": "rigid", "fusion_iterations": None, "search_mm": None, "match_on": None},
        {"method": "rigid", "similarity": "auto"},
        {"method": "rigid", "pathways": "none", "model": None},
        {"method": "demons", "rigid_prostate": False},
        START | {"method": "auto", "match_on": None},
    ],
    ids="-".join,
)
def test_register_accepts_none_auto_and_disabled_rigid_prostate(keywords):
    transform = synthreg.register(*make_textured_pair(), **keywords).transform
    assert transform.TransformPoint(GRID.centre) == pytest.approx(GRID.centre + TRANSLATION_MM, abs=0.25)


def test_register_accepts_scans_as_keywords():
    fixed, moving = make_textured_pair()
    transform = synthreg.register(moving=moving, fixed=fixed, method="rigid").transform
    assert transform.TransformPoint(GRID.centre) == pytest.approx(GRID.centre + TRANSLATION_MM, abs=0.25)
