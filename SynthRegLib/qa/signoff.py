"""A reviewer's decision on one transform and its contours."""

import datetime
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from SynthRegLib.contours.segment import Segment
from SynthRegLib.errors import InputError
from SynthRegLib.grid.warp import Warp
from SynthRegLib.stored_keys import store_as

LEVELS = (
    "Whole scan aligned",
    "Locally aligned",
    "Usable with risk of deformation",
    "Usable for diagnosis only",
    "Alignment not acceptable",
)
"""AAPM TG-132's accuracy levels, from 0 to 4."""
LEVEL_DEFINITIONS = (
    "The anatomy agrees within about 1 mm everywhere, so structures may be defined anywhere.",
    "The anatomy in the region of interest is undistorted and agrees within about 1 mm. Define structures only there.",
    "The region of interest is aligned, but the anatomy differs between the scans. Use the MR to locate a target and "
    "the CT to define it, and consider a larger margin.",
    "The registration is not accurate enough to define structures. It shows general location only, and is not for "
    "planning.",
    "The anatomy could not be aligned. Do not use the registration.",
)
DIAGNOSIS_ONLY_LEVEL = 3


def get_sign_off_status(accepted: bool, level: int) -> str:
    """Return the key of `COLORS` for a decision. An acceptance for diagnosis only is not a pass."""
    return "fail" if not accepted else "review" if level >= DIAGNOSIS_ONLY_LEVEL else "pass"


@dataclass(frozen=True)
class SignOff:
    """A reviewer's decision on one result.

    Parameters
    ----------
    reviewer : str
        The reviewer's name.
    date : str
        The review date in ISO 8601 format, with or without a time.
    accepted : bool
        True to accept the result, False to reject it.
    level : int
        The AAPM TG-132 accuracy level, from 0 to 4.
    transform_digest : str
        The `digest` of the reviewed result. The sign-off is void for any other digest.
    comment : str, optional
        Free text for the report.

    Raises
    ------
    InputError
        If `reviewer` is blank, `date`, `accepted` or `level` is invalid, or a result is accepted at level 4.
    """

    reviewer: str = store_as("reviewer")
    date: str = store_as("date")
    accepted: bool = store_as("accepted")
    level: int = store_as("level")
    transform_digest: str = store_as("transform_digest")
    comment: str = store_as("comment", default="")

    def __post_init__(self) -> None:
        if not self.reviewer.strip():
            raise InputError("A sign-off needs the reviewer's name. Enter it.")
        if not isinstance(self.level, int) or not 0 <= self.level < len(LEVELS):
            raise InputError(f"The accuracy level is {self.level!r}. Give an integer from 0 to 4.")
        if not isinstance(self.accepted, bool):
            raise InputError(f"The sign-off's decision is {self.accepted!r}. Give True to accept or False to reject.")
        if self.accepted and self.level == 4:
            raise InputError("Level 4 means that the alignment is not acceptable. Reject it, or choose a lower level.")
        try:
            datetime.datetime.fromisoformat(self.date)
        except (TypeError, ValueError):
            raise InputError(
                f"The sign-off's date is {self.date!r}. Give an ISO 8601 string, such as 2027-01-31."
            ) from None

    def is_valid_for(self, transform_digest: str) -> bool:
        return self.transform_digest == transform_digest


def compute_digest(warp: Warp, segments: Sequence[Segment] = ()) -> str:
    """Return the SHA-256 of the values of `warp`, and of the names, masks and markers of `segments`."""
    arrays = [warp.linear]
    if warp.field:
        arrays += [warp.field.grid.index_to_lps, np.array(warp.field.grid.shape), warp.field.vectors]
    for segment in segments:
        mask = segment.mask.crop_to_nonzero()
        arrays += [
            np.array(list(map(ord, segment.name))),
            mask.grid.index_to_lps,
            np.array(mask.grid.shape),
            mask.array,
        ]
        arrays += [marker.points for marker in segment.markers]
    checksum = hashlib.sha256()
    for array in arrays:
        checksum.update(np.ascontiguousarray(array).data)
    return checksum.hexdigest()
