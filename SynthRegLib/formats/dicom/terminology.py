"""Converts between a segment's DICOM category and type codes and the string in Slicer's TerminologyEntry tag."""

from pydicom.dataset import Dataset

from SynthRegLib.formats.dicom.files import get_decoded_string

type Code = tuple[str, ...]
"""A DICOM code: (coding scheme, code value, code meaning)."""

_CONTEXT = "Segmentation category and type - DICOM master list"
_REGION_CONTEXT = "Anatomic codes - DICOM master list"


def read_terminology(item: Dataset, type_keyword: str) -> str:
    """Return the TerminologyEntry string of `item`, or an empty string if it has no type code.

    `type_keyword` names the type code sequence, which differs between RTSTRUCT and SEG.
    """
    property_type, region = _get_first_item(item, type_keyword), _get_first_item(item, "AnatomicRegionSequence")
    if not property_type:
        return ""
    category = _get_first_item(item, "SegmentedPropertyCategoryCodeSequence")
    modifier = _get_first_item(property_type, "SegmentedPropertyTypeModifierCodeSequence")
    region_modifier = _get_first_item(region, "AnatomicRegionModifierSequence")
    return "~".join(
        [
            _CONTEXT,
            _format_code(category),
            _format_code(property_type),
            _format_code(modifier),
            _REGION_CONTEXT,
            _format_code(region),
            _format_code(region_modifier),
        ]
    )


def parse_terminology_codes(terminology: str) -> list[Code | None]:
    """Return the category, type, type modifier, region and region modifier of `terminology`, with None if absent."""
    parts = [*terminology.split("~"), *[""] * 7]
    codes = [tuple(parts[index].split("^", 2)) for index in (1, 2, 3, 5, 6)]
    return [code if len(code) == 3 and all(code) else None for code in codes]


def _get_first_item(item: Dataset, keyword: str) -> Dataset:
    return (item.get(keyword) or [Dataset()])[0]


def _format_code(code: Dataset) -> str:
    value = code.get("CodeValue") or code.get("LongCodeValue")
    return "^".join(
        get_decoded_string(part) for part in (code.get("CodingSchemeDesignator"), value, code.get("CodeMeaning"))
    )
