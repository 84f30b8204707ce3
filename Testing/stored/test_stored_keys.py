from dataclasses import dataclass, field

import pytest

from SynthRegLib.cohort.resume import select_fingerprint_options
from SynthRegLib.registration.options import Options
from SynthRegLib.stored_keys import from_stored, store_as, to_stored


@dataclass(frozen=True, kw_only=True)
class ExtendedOptions(Options):
    renamed_attribute: int = store_as("new_option", default=3)


def test_stored_key_is_independent_of_attribute_name():
    stored = to_stored(ExtendedOptions(renamed_attribute=5))
    assert stored["new_option"] == 5
    assert "renamed_attribute" not in stored
    assert from_stored(ExtendedOptions, stored).renamed_attribute == 5


def test_field_without_key_cannot_be_stored():
    @dataclass
    class Record:
        value: int = field(default=1)

    with pytest.raises(KeyError, match="key"):
        to_stored(Record())


def test_new_option_changes_fingerprint_only_with_non_default_value():
    expected = select_fingerprint_options(Options())
    assert select_fingerprint_options(ExtendedOptions()) == expected
    assert select_fingerprint_options(ExtendedOptions(renamed_attribute=4)) == expected | {"new_option": 4}
