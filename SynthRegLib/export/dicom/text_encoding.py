"""Text encoding for exported objects, which copy the patient attributes byte for byte, with their character set."""

import unicodedata
from collections.abc import Iterable

from pydicom import charset
from pydicom.dataset import Dataset
from pydicom.valuerep import PersonName

from SynthRegLib.formats.dicom.files import get_decoded_string

_ASCII_REPLACEMENTS = {"\u2212": "-", "\u2018": "'", "\u2019": "'", "\u201c": '"', "\u201d": '"', "ß": "ss"}
_ESCAPE = b"\x1b"


def read_stored_bytes(header: Dataset, keyword: str) -> bytes:
    """Return the encoded bytes of the text attribute `keyword`, or empty bytes if it is absent."""
    element = header.get_item(keyword)
    value = None if element is None else element.value
    if isinstance(value, bytes):
        return value
    encodings = charset.convert_encodings(header.get("SpecificCharacterSet"))
    return (
        value.encode(encodings)
        if isinstance(value, PersonName)
        else charset.encode_string(get_decoded_string(value), encodings)
    )


def get_required_character_set(header: Dataset, stored_values: Iterable[bytes]) -> str | None:
    """Return the character set that `stored_values` of `header` need, or None if they are plain ASCII."""
    if all(value.isascii() and _ESCAPE not in value for value in stored_values):
        return None
    return get_decoded_string(header.get("SpecificCharacterSet")) or "ISO_IR 100"


def get_codec(character_set: str) -> str:
    """Return Python's codec for a Specific Character Set. With code extensions, new text is limited to ASCII."""
    codec, *extensions = charset.convert_encodings(character_set.split("\\"))
    return "ascii" if extensions or "2022" in character_set or codec in charset.custom_encoders else codec


def transliterate_text(text: str, character_set: str | None) -> str:
    """Replace each character that `character_set` lacks by an ASCII approximation or "?", never by more bytes."""
    if character_set is None or text.isascii():
        return text
    codec = get_codec(character_set)
    return "".join(char if char.encode(codec, "ignore") else _convert_to_ascii(char) for char in text)


def _convert_to_ascii(char: str) -> str:
    replacement = "-" if unicodedata.category(char) == "Pd" else _ASCII_REPLACEMENTS.get(char)
    return replacement or unicodedata.normalize("NFKD", char).encode("ascii", "ignore").decode()[:2] or "?"
