import errno
import json
import re
import shutil
import subprocess
from functools import cache
from html.parser import HTMLParser

import pydicom
import pytest
import SimpleITK as sitk

import SynthRegLib as synthreg
from SynthRegLib.export import report, writers
from SynthRegLib.formats.output_directory import RESULT_OUTPUTS, compute_file_checksum, write_directory_atomically
from SynthRegLib.formats.segmentations import read_segments
from SynthRegLib.grid.volume import Volume
from Testing.dicom_files import write_series
from Testing.results import (
    GRID,
    TRANSLATION_MM,
    compute_centroid,
    get_pelvis_result,
    get_translated_result,
    make_sphere_segment,
    make_textured_pair,
    make_translation,
)

INJECTION_STRINGS = ["<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "=SUM(A1)", "{{ 7 * 7 }}"]


class ParsedHtml(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def read_summary(directory):
    return json.loads((directory / "metrics.json").read_text("utf-8"))


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes() for path in directory.rglob("*") if path.is_file()
    }


@cache
def get_result_with_injection_names():
    moving_contours, reference = (
        [make_sphere_segment(name, moving=is_moving) for name in INJECTION_STRINGS] for is_moving in (True, False)
    )
    return get_translated_result().with_contours(moving_contours, reference)


def test_save_writes_files_that_match_result_and_contain_verdict(tmp_path):
    result = get_pelvis_result()
    result.save(tmp_path)
    images = ["contours.seg.nrrd", "synthetic_ct.nrrd", "synthetic_mr.nrrd", "warped.nrrd"]
    assert sorted(read_files(tmp_path)) == sorted(
        [*images, "metrics.json", "report.html", "synthreg-outputs.json", "transform.h5"]
    )
    assert {sitk.ReadImage(tmp_path / name).GetMetaData("SynthReg_Verdict") for name in images} == {
        result.trust.verdict
    }
    assert sitk.Hash(sitk.ReadImage(tmp_path / "synthetic_ct.nrrd")) == sitk.Hash(result.synthetic_ct)
    saved = read_summary(tmp_path)
    assert (saved["verdict"], saved["metrics"], saved["format_version"]) == (result.trust.verdict, result.metrics, 1)
    page = ParsedHtml(tmp_path / "report.html")
    assert page.text.index(result.trust.structures[0].reason) < page.text.index("Dice")
    titles = {attributes["alt"] for tag, attributes in page.tags if tag == "img"}
    assert titles >= {"Before", "Rigid", "After", "Synthetic CT", "Synthetic MR", "Jacobian", "prostate"}


def test_report_escapes_names_and_loads_no_external_resource(tmp_path):
    sign_off = synthreg.SignOff(
        INJECTION_STRINGS[0], "2027-01-03", True, 0, get_result_with_injection_names().digest, INJECTION_STRINGS[1]
    )
    get_result_with_injection_names().save(tmp_path, sign_off=sign_off)
    page = ParsedHtml(tmp_path / "report.html")
    assert all(name in page.text for name in INJECTION_STRINGS)
    for tag, attributes in page.tags:
        assert tag != "script"
        assert not any(name.startswith("on") for name in attributes)
        assert all(attributes[name].startswith("data:") for name in attributes.keys() & {"src", "href"})


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_report_renders_in_chromium_without_console_messages(tmp_path):
    """The content security policy logs each blocked request to the console, which control.html verifies."""
    get_result_with_injection_names().save(tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    (tmp_path / "control.html").write_text(page.replace("<h1>", '<img src="beside.png"><h1>'), "utf-8")

    def collect_console_messages(name):
        flags = ["--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--disable-background-networking"]
        flags += ["--host-resolver-rules=MAP * ~NOTFOUND", "--enable-logging=stderr", f"--user-data-dir={tmp_path}/c"]
        command = ["chromium", *flags, "--dump-dom", (tmp_path / name).as_uri()]
        process = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
        assert "Registration report" in process.stdout
        return re.findall(r":CONSOLE.*", process.stderr)

    assert collect_console_messages("report.html") == []
    assert any("beside.png" in message for message in collect_console_messages("control.html"))


def test_sign_off_is_reported_and_voided_by_transform_change(tmp_path):
    first = get_translated_result()
    sign_off = synthreg.SignOff("A reviewer", "2027-01-03", False, 3, first.digest)
    first.save(tmp_path / "first", sign_off=sign_off)
    first.refine(pins=([GRID.centre], [GRID.centre + TRANSLATION_MM + 1])).save(tmp_path / "later", sign_off=sign_off)
    assert [read_summary(tmp_path / name)["sign_off"]["void"] for name in ("first", "later")] == [False, True]
    assert "Rejected by A reviewer on 2027-01-03" in ParsedHtml(tmp_path / "first" / "report.html").text
    assert sitk.ReadImage(tmp_path / "first" / "warped.nrrd").GetMetaData("SynthReg_Verdict") == "rejected"
    later = ParsedHtml(tmp_path / "later" / "report.html").text
    assert ("Void." in later, "Rejected by" in later) == (True, False)


def test_voxel_checksum_is_independent_of_file_format(tmp_path):
    fixed, moving = make_textured_pair()
    sitk.WriteImage(fixed, tmp_path / "fixed.mha")
    inputs = synthreg.register(tmp_path / "fixed.mha", moving + 1, start=make_translation()).summary()["inputs"]
    expected = get_translated_result().summary()["inputs"]
    assert inputs["fixed"]["sha256"] == expected["fixed"]["sha256"]
    assert inputs["fixed"]["file_sha256"] == compute_file_checksum(tmp_path / "fixed.mha")
    assert inputs["moving"]["sha256"] != expected["moving"]["sha256"]


def test_save_writes_dicom_and_omits_patient_from_report_unless_requested(tmp_path):
    patient = {"PatientName": "Surname^Given", "PatientID": "ID-31415"}
    directories = [
        write_series(Volume.from_sitk(image), tmp_path / "Surname" / name, "MR", **patient)
        for image, name in zip(make_textured_pair(), ("fixed", "moving"), strict=True)
    ]
    (directories[0] / "010.dcm").unlink()  # the note on a missing slice must not name the directory
    result = synthreg.register(*directories, contours=[make_sphere_segment("organ")], start=make_translation())
    result.save(tmp_path / "plain", dicom_seg=True)
    result.save(tmp_path / "named", show_patient=True)
    written = read_files(tmp_path / "plain")
    assert {f"dicom/{name}.dcm" for name in ("rtstruct", "seg", "rigid", "registration", "warped/0001")} <= set(written)
    (organ,) = read_segments(tmp_path / "plain" / "dicom" / "rtstruct.dcm", result.fixed)
    assert compute_centroid(organ.mask) == pytest.approx(GRID.centre, abs=0.5)
    assert result.trust.verdict in str(pydicom.dcmread(tmp_path / "plain" / "dicom" / "rtstruct.dcm"))
    assert result.notes[0].startswith("The fixed scan ")
    anonymous_files = [data for name, data in written.items() if not name.startswith("dicom/")]
    for data in (*anonymous_files, (tmp_path / "named" / "metrics.json").read_bytes()):
        assert b"Surname" not in data
        assert b"ID-31415" not in data
    assert "ID-31415" in ParsedHtml(tmp_path / "named" / "report.html").text
    with pytest.raises(synthreg.InputError, match="another frame"):
        result.warp_image(directories[0])


def test_save_rejects_dicom_seg_for_non_dicom_scan(tmp_path):
    with pytest.raises(synthreg.InputError, match="not a DICOM series"):
        get_result_with_injection_names().save(tmp_path, dicom_seg=True)


def test_save_requires_overwrite_and_removes_stale_outputs(tmp_path):
    get_result_with_injection_names().save(tmp_path)
    (tmp_path / "mine.txt").write_text("kept")
    before = read_files(tmp_path)
    with pytest.raises(synthreg.InputError, match="--overwrite"):
        get_translated_result().save(tmp_path)
    assert read_files(tmp_path) == before
    get_translated_result().save(tmp_path, overwrite=True)
    assert set(before) - set(read_files(tmp_path)) == {"contours.seg.nrrd"}


@pytest.mark.parametrize("step", ["write_transform", "write_segments", "render_report"])
@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_save_preserves_previous_outputs_on_full_disk_or_interrupt(tmp_path, monkeypatch, step, fault):
    def raise_fault(*_):
        raise fault

    with write_directory_atomically(tmp_path / "old", RESULT_OUTPUTS) as staging:
        (staging / "metrics.json").write_text("{}")
    expected = read_files(tmp_path)
    monkeypatch.setattr(report if step == "render_report" else writers, step, raise_fault)
    for name in ("old", "new"):
        with pytest.raises(synthreg.SynthRegError if isinstance(fault, OSError) else KeyboardInterrupt):
            get_result_with_injection_names().save(tmp_path / name, overwrite=True)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["metrics.json", "old", "synthreg-outputs.json"]
    assert read_files(tmp_path) == expected


@pytest.mark.parametrize("keyword", ["start", "moving", "series", "contours"])
def test_overwrite_rejects_previous_output_used_as_input(tmp_path, keyword):
    fixed, moving = make_textured_pair()
    result = synthreg.register(
        fixed, fixed, contours=[make_sphere_segment("organ", moving=False)], start=make_translation((0, 0, 0))
    )
    result.save(tmp_path)
    expected, series = read_files(tmp_path), {}
    if keyword == "series":
        series = {"ADC": tmp_path / "warped.nrrd"}
    elif keyword == "contours":
        result = result.with_contours(tmp_path / "contours.seg.nrrd")
    else:
        start = tmp_path / "transform.h5" if keyword == "start" else make_translation()
        result = synthreg.register(fixed, tmp_path / "warped.nrrd" if keyword == "moving" else moving, start=start)
    with pytest.raises(synthreg.InputError, match="is an input of this run"):
        result.save(tmp_path, overwrite=True, series=series)
    assert read_files(tmp_path) == expected
