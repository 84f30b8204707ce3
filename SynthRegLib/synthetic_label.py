"""The warning that marks a synthetic image in every interface. It imports nothing, so Slicer can use it."""

SYNTHETIC_KEY = "SynthReg.Synthetic"
"""The metadata key and node attribute whose value is the modality of a synthetic image: "CT" or "MR"."""
DESCRIPTION_KEY = "ITK_FileNotes"
"""The metadata key that ITK writes to the description field of a NIfTI header, which holds 79 characters."""


def get_synthetic_warning(modality: str) -> str:
    """Return the warning for a synthetic image whose `modality` is "CT" or "MR"."""
    return f"SYNTHETIC {modality} - NOT A SCAN - NOT FOR DOSE CALCULATION"
