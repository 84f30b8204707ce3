"""DICOM file and series parsing. Importing the package itself does not import pydicom."""
