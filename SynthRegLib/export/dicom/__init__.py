"""Writers of the DICOM objects that a planning system imports."""
