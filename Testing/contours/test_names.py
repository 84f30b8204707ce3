import pytest

from SynthRegLib.contours.names import make_names_unique, pair_segments
from SynthRegLib.contours.roles import assign_roles, guess_role
from SynthRegLib.errors import InputError
from Testing.results import make_sphere_segment


def make_segments(*names):
    return [make_sphere_segment(name) for name in names]


def test_pair_segments_ignores_case_whitespace_and_unicode_form():
    segments = make_segments("Prostate", "prostate ", "PROSTATE", "Femur_L", "Zoe\u0308", "PTV-03", "Urethra")
    reference = make_segments("femur l", " pRostate", "zo\u00eb", "PTV_03")
    assert pair_segments(segments, reference) == [1, 1, 1, 0, 2, None, None]


def test_pair_segments_prefers_exact_match_and_pairs_duplicates_in_order():
    assert pair_segments(make_segments("node", "Node", "Node"), make_segments("Node", "Node", "node")) == [2, 0, 1]


def test_pair_segments_with_explicit_pairs_overrides_name_matching():
    explicit_pairs = {"ctv": "PROSTATE", "Rectum": None}
    assert pair_segments(make_segments("CTV", "Rectum"), make_segments("Rectum", "Prostate"), explicit_pairs) == [
        1,
        None,
    ]


def test_pair_segments_with_unknown_name_suggests_closest_match():
    with pytest.raises(InputError, match="Did you mean 'Prostate'"):
        pair_segments(make_segments("CTV"), make_segments("Prostate"), {"CTV": "prostat"})


def test_make_names_unique_numbers_duplicates_without_collisions():
    assert make_names_unique(["a", "a", "a (2)", "a"]) == ["a", "a (3)", "a (2)", "a (4)"]


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("PROSTATE ", "prostate"),
        ("Prostate_MR", "prostate"),
        ("T2 prostate gland", "prostate"),
        ("Urinary Bladder", "bladder"),
        ("Rektum", "rectum"),
        ("Gallbladder", None),
        ("Bladder wall", None),
        ("PTV prostate", None),
        ("Label 1", None),
    ],
)
def test_guess_role_matches_only_complete_organ_names(name, role):
    assert guess_role(name) == role


def test_guess_role_uses_terminology_type_and_ignores_region():
    organ = "list~SCT^123037004^Anatomical Structure~SCT^41216001^Prostate~^^~regions~^^~^^"
    mass = "list~SCT^49755003^Abnormal~SCT^4147007^Mass~^^~regions~SCT^41216001^Prostate~^^"
    assert (guess_role("Segment_1", organ), guess_role("Segment_1", mass)) == ("prostate", None)


def test_assign_roles_prefers_explicit_roles_and_assigns_each_role_once():
    segments = [
        *make_segments("Prostate", "Label 7", "Rectum"),
        make_sphere_segment("Bladder", -1),
        *make_segments("bladder", "BLADDER"),
    ]
    roles = [segment.role for segment in assign_roles(segments, {7: "Prostate", "rectum": None})]
    assert roles == [None, "prostate", None, None, "bladder", None]


def test_assign_roles_with_unknown_role_suggests_closest_match():
    with pytest.raises(InputError, match="Did you mean 'bladder'"):
        assign_roles(make_segments("A"), {"A": "blader"})
