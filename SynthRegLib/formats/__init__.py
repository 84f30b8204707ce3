"""Readers and writers for images, segmentations, landmarks and DICOM."""
