import csv
from dataclasses import replace

import numpy as np
import pytest

from SynthRegLib.errors import InputError
from SynthRegLib.export.csv_writer import write_csv
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.warp import Warp
from SynthRegLib.qa.signoff import SignOff, compute_digest
from Testing.oblique import make_oblique_grid
from Testing.results import make_translation


def round_trip_csv(tmp_path, rows):
    write_csv(tmp_path / "table.csv", rows)
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("name", ["=SUM(A1)", "+1+1", "-2+3", "@cmd", "\t=1", " \r=1", "\uff1d1+1"])
def test_write_csv_escapes_formula_like_text(tmp_path, name):
    assert round_trip_csv(tmp_path, [{name: name}]) == [{f"'{name}": f"'{name}"}]


def test_write_csv_round_trips_numbers_missing_values_and_unicode(tmp_path):
    rows = [{"name": 'Zoë 李, "a";\nb', "change": np.float64(-2.5)}, {"name": None, "point": [-1.0, 2.25, 3.0]}]
    assert round_trip_csv(tmp_path, rows) == [
        {"name": 'Zoë 李, "a";\nb', "change": "-2.5", "point": ""},
        {"name": "", "change": "", "point": "(-1, 2.25, 3)"},
    ]


def test_sign_off_is_invalid_after_any_transform_change():
    field = Field.zeros(make_oblique_grid())
    perturbed = Field.zeros(field.grid)
    perturbed.vectors[3, 4, 5, 1] = 1e-3
    sign_off = SignOff("reviewer", "2027-01-03", True, 1, compute_digest(Warp(field=field)))
    assert sign_off.is_valid_for(compute_digest(Warp(field=Field.zeros(make_oblique_grid()))))
    translated = Field.zeros(field.grid.apply_affine(make_translation().linear))
    for changed_warp in (Warp(), Warp(field=perturbed), Warp(field=translated), Warp(make_translation().linear, field)):
        assert not sign_off.is_valid_for(compute_digest(changed_warp))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"reviewer": " "}, "reviewer's name"),
        ({"level": 5}, "level is 5"),
        ({"level": 4}, "Level 4 means"),
        ({"date": "3/1"}, "date is '3/1'"),
        ({"accepted": "no"}, "decision is 'no'"),
    ],
)
def test_sign_off_with_invalid_field_raises_input_error(changes, message):
    with pytest.raises(InputError, match=message):
        replace(SignOff("reviewer", "2027-01-03T10:00", True, 1, "digest"), **changes)
