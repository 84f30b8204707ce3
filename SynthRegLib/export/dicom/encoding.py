"""Writes attribute dictionaries as DICOM files with pydicom, in Implicit VR Little Endian.

Every system reads that transfer syntax, and no other can store a ContourData value of more than 64 kB. String values
are passed to pydicom as raw elements, which preserves the bytes of the copied patient attributes and avoids creating
one object per contour coordinate.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from pydicom import charset, datadict, uid
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.tag import BaseTag

from SynthRegLib import __version__
from SynthRegLib.export.dicom.text_encoding import get_codec, transliterate_text

type Item = dict[str, Any]
"""Maps a keyword to text, numbers, encoded bytes or a list of items. An attribute whose value is None is omitted."""

_IMPLEMENTATION_UID = uid.UID("2.25.196534871220935764418302657140923385117")


def write_object(path: Path, attributes: Item) -> None:
    """Write `attributes` to `path` in their SpecificCharacterSet or, if that is None, in Latin-1 or else UTF-8."""
    required_character_set = attributes.get("SpecificCharacterSet")

    def create_encoded_dataset(character_set: str) -> Dataset:
        codec = get_codec(character_set)
        return _create_dataset(
            attributes | {"SpecificCharacterSet": character_set},
            charset.convert_encodings(character_set.split("\\")),
            lambda text: transliterate_text(text, required_character_set).encode(codec),
        )

    try:  # some planning systems support only Latin-1
        dataset = create_encoded_dataset(required_character_set or "ISO_IR 100")
    except UnicodeEncodeError:
        dataset = create_encoded_dataset("ISO_IR 192")
    dataset.file_meta = meta = FileMetaDataset()
    meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    meta.ImplementationClassUID, meta.ImplementationVersionName = _IMPLEMENTATION_UID, f"SynthReg {__version__}"[:16]
    dataset.save_as(path, enforce_file_format=True)


def sanitize_text(text: str, max_bytes: int = 64) -> str:
    """Return `text` as one DICOM value of at most `max_bytes`, with no backslash delimiter or control character."""
    sanitized = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text).replace("\\", "/")
    return sanitized.encode(errors="replace")[:max_bytes].decode(errors="ignore")


def format_coordinates(points: np.ndarray) -> bytes:
    """Return `points`, in mm, as a multi-valued decimal string with a precision of 0.1 micrometre."""
    return (b"%.4f\\" * points.size % tuple(points.ravel().tolist()))[:-1]


def _format_decimal(value: float) -> str:
    """Return `value` with the maximum number of digits that fits the 16 bytes of a decimal string."""
    return next(text for digits in range(15, 0, -1) if len(text := f"{value + 0.0:.{digits}g}") <= 16)


def _create_dataset(item: Item, encodings: list[str], encode_text: Callable[[str], bytes]) -> Dataset:
    elements = (
        _create_element(BaseTag(datadict.keyword_dict[keyword]), value, encodings, encode_text)
        for keyword, value in item.items()
        if value is not None
    )
    dataset = Dataset({element.tag: element for element in elements}, parent_encoding=encodings)
    # pydicom writes raw elements unchanged only if their encoding is that of the output.
    dataset.set_original_encoding(True, True, encodings)
    return dataset


def _create_element(
    tag: BaseTag, value: Any, encodings: list[str], encode_text: Callable[[str], bytes]
) -> DataElement | RawDataElement:
    vr = datadict.dictionary_VR(tag)
    if vr == "SQ":
        return DataElement(tag, vr, [_create_dataset(item, encodings, encode_text) for item in value])
    if not isinstance(value, str | bytes):
        if vr not in ("DS", "IS"):
            return DataElement(tag, vr, np.ravel(value).tolist())
        value = "\\".join(map(_format_decimal if vr == "DS" else str, np.ravel(value).tolist()))
    encoded = encode_text(value) if isinstance(value, str) else value
    encoded += (b"\0" if vr == "UI" or vr.startswith("O") else b" ") * (len(encoded) % 2)
    return RawDataElement(tag, vr, len(encoded), encoded, 0, is_implicit_VR=True, is_little_endian=True)
