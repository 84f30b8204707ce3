"""Recognizes outputs in a directory with no manifest, as the first release wrote them."""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

_HEADER_BYTES = 1 << 20
# The tolerance for modification times: a copy that drops timestamps writes a result's files in any order.
_COPY_DURATION_S = 5.0
# The first bytes of a NRRD file from SynthReg. Other writers start the header with a comment.
_NRRD_SIGNATURE = rb"NRRD0004\ntype: "
_COHORT_SIGNATURES = {
    r"summary\.csv": rb'\xef\xbb\xbf"patient","verdict","doubt","reason","notes","mean_dice","folder","row"\r',
    r"summary\.html": rb".*<title>SynthReg batch</title>",
    r"(results|sweep)\.csv": rb'\xef\xbb\xbf"patient","method",[^\n]*"hd95_mm",("verdict",)?"note"\r',
    r"synthesis\.csv": rb'\xef\xbb\xbf"patient","fold","synthesis","ct_mae_hu","ct_psnr_db","mr_mae"\r',
    r"report\.html": rb".*<title>SynthReg cross-validation</title>",
}


def is_unrecorded_output(directory: Path, name: str) -> bool:
    """Return whether the file `name` in `directory` is an output with no evidence of later modification.

    A batch result records checksums. For any other result, `metrics.json` determines the file names and the write time,
    and each file must still have the header that SynthReg wrote.
    """
    path = directory / name
    if batch := _read_version_1_json(directory / "batch.json", "fingerprint", "outputs"):
        return name == "batch.json" or batch["outputs"].get(name) == hashlib.sha256(path.read_bytes()).hexdigest()
    signatures = _COHORT_SIGNATURES
    metrics = _read_version_1_json(directory / "metrics.json", "transform_digest", "verdict", "settings", "inputs")
    if metrics and path.stat().st_mtime <= (directory / "metrics.json").stat().st_mtime + _COPY_DURATION_S:
        signatures = signatures | _get_result_signatures(metrics)
    if signature := next((value for pattern, value in signatures.items() if re.fullmatch(pattern, name)), None):
        with path.open("rb") as file:
            return bool(re.match(signature, file.read(_HEADER_BYTES), re.DOTALL))
    return False


def _get_result_signatures(metrics: dict[str, Any]) -> dict[str, bytes]:
    """Map a pattern for each file name that the result in `metrics` wrote to a pattern for that file's first bytes."""
    verdict = b"(%s|rejected)" % re.escape(str(metrics["verdict"]).encode())
    has_contours, has_synthesis = "contours" in metrics["inputs"], metrics["settings"].get("pathways_used") != "none"
    images = ["warped", "series/[^/]+", *["synthetic_(ct|mr)"] * has_synthesis, *[r"contours\.seg"] * has_contours]
    objects = ["rigid", "registration", r"(warped|synthetic_ct)/\d{4}", *["rtstruct", "seg"] * has_contours]
    return {
        r"metrics\.json": rb"\{",
        r"transform\.h5": rb"\x89HDF",
        r"report\.html": rb".*<title>SynthReg registration report: " + verdict,
        rf"({'|'.join(images)})\.nrrd": _NRRD_SIGNATURE + rb".*\nSynthReg_Verdict:=" + verdict,
        rf"dicom/({'|'.join(objects)})\.dcm": rb"\0{128}DICM.{,400}SynthReg 0\.1\.0.*Verdict: " + verdict,
        r"inputs/(ct|mr)(\.seg)?\.nrrd": _NRRD_SIGNATURE,
    }


def _read_version_1_json(path: Path, *required_keys: str) -> dict[str, Any] | None:
    try:
        stored = json.loads(path.read_bytes())
        return stored if stored["format_version"] == 1 and stored.keys() >= set(required_keys) else None
    except (OSError, ValueError, TypeError, KeyError):
        return None
