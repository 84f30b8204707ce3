"""Lists DICOM files and reads their headers. Reading of pixel data and long values is deferred."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.uid import UID

from SynthRegLib import limits
from SynthRegLib.errors import InputError
from SynthRegLib.formats.images import is_dicom
from SynthRegLib.formats.read_errors import make_truncation_error, translate_read_errors
from SynthRegLib.formats.staging import STAGING_PREFIX
from SynthRegLib.patient_identity import PatientIdentity

UNDEFINED_LENGTH = 0xFFFFFFFF
LABEL_MAP_STORAGE = "1.2.840.10008.5.1.4.1.1.66.7"

_SUPPORTED_SYNTAXES = {
    *pydicom.uid.UncompressedTransferSyntaxes,
    *pydicom.uid.JPEGTransferSyntaxes,
    *pydicom.uid.JPEGLSTransferSyntaxes,
    *pydicom.uid.JPEG2000TransferSyntaxes,
    pydicom.uid.RLELossless,
    # This UID and the next are retired JPEG transfer syntaxes.
    "1.2.840.10008.1.2.4.53",
    "1.2.840.10008.1.2.4.55",
}
# The names of the transfer syntaxes that are missing from pydicom's UID dictionary.
_SYNTAX_NAMES = {
    "1.2.840.10008.1.2.4.110": "JPEG XL Lossless",
    "1.2.840.10008.1.2.4.111": "JPEG XL JPEG Recompression",
    "1.2.840.10008.1.2.4.112": "JPEG XL",
    "1.2.840.10008.1.2.8.1": "Deflated Image Frame Compression",
}


@contextmanager
def suppress_pydicom_warnings() -> Iterator[None]:
    """Suppress pydicom's warnings about nonconformant values, which quote the value and could log patient names."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def list_dicom_files(directory: Path, label: str, recursive: bool = True) -> list[Path]:
    """Return the sorted DICOM files in `directory`, excluding staging paths. `label` names it in errors."""
    paths = list(islice(directory.rglob("*") if recursive else directory.iterdir(), limits.MAX_DIRECTORY_FILES + 1))
    limits.check_count(label, len(paths), "files or more", limits.MAX_DIRECTORY_FILES)
    unstaged_paths = (path for path in paths if STAGING_PREFIX not in str(path)[len(str(directory)) :])
    return sorted(path for path in unstaged_paths if path.is_file() and is_dicom(path))


def read_header(path: Path) -> Dataset:
    with translate_read_errors(f"The DICOM file {path}"):
        return pydicom.dcmread(path, defer_size=1024, force=True)


def check_file_not_truncated(header: Dataset, path: Path) -> None:
    """Raise if `path` ends inside a value, which pydicom accepts, or has an unsupported transfer syntax."""
    last_element = header.get_item(max(header.keys(), default=0), keep_deferred=True)
    if last_element is None:
        raise make_truncation_error(f"The DICOM file {path}", "it ends inside its header")
    if get_transfer_syntax(header) not in _SUPPORTED_SYNTAXES:
        raise create_syntax_error(header, path)
    if (
        isinstance(last_element, RawDataElement)
        and last_element.length != UNDEFINED_LENGTH
        and not get_transfer_syntax(header).is_deflated
    ):
        file_size, expected_size = path.stat().st_size, last_element.value_tell + last_element.length
        if file_size < expected_size:
            raise make_truncation_error(
                f"The DICOM file {path}",
                f"it has {file_size:,} of the {expected_size:,} bytes that its header declares",
            )


def create_syntax_error(header: Dataset, path: Path, pixel_type: str = "") -> InputError:
    syntax = get_transfer_syntax(header)
    name = "private" if syntax.is_private else _SYNTAX_NAMES.get(syntax, syntax.name)
    return InputError(
        f"The DICOM file {path} has the transfer syntax {syntax} ({name}), which SynthReg cannot decode{pixel_type}. "
        "Export it uncompressed, as Explicit VR Little Endian."
    )


def get_transfer_syntax(header: Dataset) -> UID:
    """Return the declared transfer syntax, or the detected one if the file meta information has none."""
    is_implicit_vr, _ = header.original_encoding
    declared_syntax = header.file_meta.get("TransferSyntaxUID")
    return UID(
        declared_syntax
        or (pydicom.uid.ImplicitVRLittleEndian if is_implicit_vr else pydicom.uid.ExplicitVRLittleEndian)
    )


def get_sop_class(header: Dataset) -> UID:
    return UID(get_string(header, "SOPClassUID") or str(header.file_meta.get("MediaStorageSOPClassUID", "")))


def get_string(dataset: Dataset, keyword: str) -> str:
    """Return the ASCII value of `keyword` as stored, with backslashes between multiple values.

    This bypasses pydicom's validation, which dominates the parsing time.
    """
    element = dataset.get_item(keyword)
    value = None if element is None else element.value
    if isinstance(value, bytes):
        return value.decode("latin-1").strip(" \0")
    return get_decoded_string(value)


def get_decoded_string(value: object) -> str:
    """Return a decoded `value` as one string, rejoining the text that pydicom splits at backslashes."""
    if isinstance(value, pydicom.multival.MultiValue | list):
        return "\\".join(map(str, value))
    return "" if value is None else str(value).strip()


def get_numbers(dataset: Dataset, keyword: str) -> np.ndarray:
    """Return the values of a decimal string, or an empty array if absent. Accept a locale's decimal comma."""
    value = get_string(dataset, keyword)
    return np.array(value.replace(",", ".").split("\\") if value else [], float)


def read_patient_identity(header: Dataset) -> PatientIdentity:
    return PatientIdentity(
        patient_id=get_decoded_string(header.get("PatientID")),
        name=get_decoded_string(header.get("PatientName")),
        birth_date=get_string(header, "PatientBirthDate"),
        sex=get_string(header, "PatientSex"),
    )
