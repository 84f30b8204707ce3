import re
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from SynthRegLib import InputError
from SynthRegLib.cohort.manifest import read_cohort
from Testing.doc_examples import extract_examples

CANONICAL_CSV = "patient,ct,mr,ct_contours,mr_contours\n007,a/ct,a/mr,a/on_ct,a/on_mr\nZoë 李,b/ct,b/mr,,\n"


@pytest.fixture
def parse_cohort(tmp_path):
    for name in ("a/ct", "a/mr", "a/on_ct", "a/on_mr", "b/ct", "b/mr/slice"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("voxels")

    def write_and_read(text):
        (tmp_path / "cohort.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return [
            (patient.name, patient.ct, patient.mr, patient.ct_contours, patient.mr_contours)
            for patient in read_cohort(tmp_path / "cohort.csv")
        ]

    return write_and_read


def test_read_cohort_resolves_relative_paths_and_accepts_directories_and_missing_contours(parse_cohort, tmp_path):
    assert parse_cohort(CANONICAL_CSV) == [
        ("007", *(tmp_path / "a" / name for name in ("ct", "mr", "on_ct", "on_mr"))),
        ("Zoë 李", tmp_path / "b/ct", tmp_path / "b/mr", None, None),
    ]
    assert parse_cohort("mr,patient,ct\na/mr,007,a/ct") == [("007", tmp_path / "a/ct", tmp_path / "a/mr", None, None)]


def test_read_cohort_parses_documented_example(parse_cohort, tmp_path):
    (text,) = extract_examples("cohorts.md", "csv")
    for name in re.findall(r"00./[^,\n]+", text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("voxels")
    assert [(row[0], row[3]) for row in parse_cohort(text)] == [("001", tmp_path / "001/rtstruct.dcm"), ("002", None)]


SPREADSHEET_VARIANTS = {
    "a byte order mark": "\ufeff" + CANONICAL_CSV,
    "semicolons": CANONICAL_CSV.replace(",", ";"),
    "tabs": CANONICAL_CSV.replace(",", "\t"),
    "Windows line endings and backslashes": CANONICAL_CSV.replace("\n", "\r\n").replace("/", "\\"),
    "mixed case": CANONICAL_CSV.replace(
        "patient,ct,mr,ct_contours,mr_contours", "Patient,CT,MRI,CT Contours,MR-contours"
    ),
    **{
        heading: CANONICAL_CSV.replace("mr_contours", heading)
        for heading in ("MR RTSTRUCT", "mr_seg", "mr_mask", "MR labels", "Structure set (MRI)", "MRSegmentationFile")
    },
    "a column of names": CANONICAL_CSV.replace("\n", ",label\n"),
    "empty rows": "\n,,,,\n" + CANONICAL_CSV.replace("\n", "\n\n,,,,\n"),
    "a title row": "CT, MR study of 2026,,,\n" + CANONICAL_CSV,
    "Excel's separator line": "sep=;\n" + CANONICAL_CSV.replace(",", ";"),
    "spaces": CANONICAL_CSV.replace(",", " , "),
    "a comment column": CANONICAL_CSV.replace("\n", ",remark\n"),
    "short rows": CANONICAL_CSV.replace(",,\n", "\n"),
    "null placeholders": CANONICAL_CSV.replace(",,\n", ",N/A,-\n"),
    "a repeated header": CANONICAL_CSV.replace("Zoë", CANONICAL_CSV.splitlines()[0] + "\nZoë"),
    "combined variants": "\ufeffOur cohort;;;;\r\n;;;;\r\n"
    + CANONICAL_CSV.replace(",", ";").replace("patient;ct", "PATIENT;CT"),
}


@pytest.mark.parametrize("variant", SPREADSHEET_VARIANTS)
def test_read_cohort_with_spreadsheet_variant_equals_canonical_file(parse_cohort, variant):
    assert parse_cohort(SPREADSHEET_VARIANTS[variant]) == parse_cohort(CANONICAL_CSV)


def test_read_cohort_reports_all_problems_with_row_numbers(parse_cohort):
    rows = [
        "Title",
        "patient,ct,mr",
        "ok,a/ct,a/mr",
        "",
        "missing,x/ct,x/mr",
        "OK,b/ct,b/mr",
        ",a/ct,a/mr",
        "incomplete,a/ct",
    ]
    with pytest.raises(InputError) as error_info:
        parse_cohort("\n".join([*rows, "Doe, J,a/ct,a/mr", "same,a/ct,a/ct"]))
    expected = [
        ("Row 5", "ct does not exist"),
        ("Row 5", "mr does not exist"),
        ("Row 6", "Row 3 has the same name"),
        ("Row 7", "patient name is missing"),
        ("Row 8", "has no MR"),
        ("Row 9", "more cells than the header"),
        ("Row 10", "the same path"),
    ]
    for line, (row, message) in zip(str(error_info.value).splitlines()[1:], expected, strict=True):
        assert line.strip().startswith(row)
        assert message in line


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CANONICAL_CSV.replace("ct_contours", "ct_contuors"), "If 'ct_contuors' is misspelt"),
        (CANONICAL_CSV.replace("ct_contours", "CT"), "'ct' appears 2 times"),
        (CANONICAL_CSV.replace("ct_contours", "MR mask"), "2 times, as 'MR mask', 'mr_contours'"),
        (CANONICAL_CSV.replace("mr_contours", "T2 masks v2"), "'T2 masks v2' appears to list contour files"),
        (CANONICAL_CSV.replace("mr_contours", "RTSTRUCT"), "'RTSTRUCT' appears to list contour files"),
        (CANONICAL_CSV.replace("patient", "who"), "no column 'patient'"),
        (CANONICAL_CSV.split("\n", 1)[1], "no header row"),
        (CANONICAL_CSV.split("\n", 1)[0], "lists no patient"),
    ],
)
def test_read_cohort_rejects_invalid_header(parse_cohort, text, message):
    with pytest.raises(InputError, match=message):
        parse_cohort(text)


def test_read_cohort_error_escapes_control_characters(parse_cohort):
    with pytest.raises(InputError) as error_info:
        parse_cohort("patient,ct,mr\n\x1b[2J,\x1b[2J,a/mr")
    assert "\x1b" not in str(error_info.value)


INSERTIONS = st.sampled_from([*',;\t"\n\r\\/\0. ', "ct", "mr", "patient", "a/ct", "x" * 5000]).map(str.encode)


@settings(max_examples=400, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), database=None)
@given(
    st.lists(
        st.tuples(st.integers(0, len(CANONICAL_CSV)), st.integers(0, 9), INSERTIONS | st.binary(max_size=4)), max_size=6
    )
)
def test_read_cohort_with_corrupted_file_returns_existing_paths_or_raises_input_error(parse_cohort, edits):
    text = CANONICAL_CSV.encode()
    for index, deleted_count, inserted in edits:
        text = text[:index] + inserted + text[index + deleted_count :]
    with suppress(InputError):
        for name, *paths in parse_cohort(text):
            assert name
            assert all(path.exists() for path in paths if path)
