"""Renders report.html."""

from SynthRegLib.export.html_rendering import TEMPLATE_DIRECTORY, render_template
from SynthRegLib.export.job import ExportJob
from SynthRegLib.export.report_figures import render_figures
from SynthRegLib.formats.palette import get_segment_color
from SynthRegLib.qa.columns import COLUMNS
from SynthRegLib.qa.criteria import CRITERIA
from SynthRegLib.qa.signoff import LEVEL_DEFINITIONS, LEVELS, get_sign_off_status

_PATIENT_TAGS = {"Patient": "PatientName", "ID": "PatientID"}


def render_report(job: ExportJob) -> str:
    series = job.show_patient and (job.fixed.scan.dicom or job.moving.scan.dicom)
    colors = (get_segment_color(segment, index) for index, segment in enumerate(job.result.segments))
    return render_template(
        TEMPLATE_DIRECTORY / "report.html",
        **job.summary,
        patient={name: series.header.get(tag, "") for name, tag in _PATIENT_TAGS.items()} if series else {},
        figures=render_figures(job.result),
        swatches=["#" + "".join(f"{round(255 * channel):02x}" for channel in color) for color in colors],
        columns=COLUMNS,
        signs=CRITERIA,
        levels=list(zip(LEVELS, LEVEL_DEFINITIONS, strict=True)),
        status=job.status,
        get_sign_off_status=get_sign_off_status,
    )
