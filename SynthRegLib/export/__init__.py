"""The output files of a registration: images, segmentation, DICOM objects, report and summary."""
