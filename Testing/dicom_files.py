"""Builds DICOM test inputs with pydicom only, independently of the library's export code."""

import copy

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.valuerep import format_number_as_ds

SOP_CLASS_BY_MODALITY = {"CT": uid.CTImageStorage, "MR": uid.MRImageStorage}


def make_dataset(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def format_decimals(values):
    return [format_number_as_ds(float(value)) for value in np.ravel(values)]


def save_dataset(dataset, path, syntax=uid.ExplicitVRLittleEndian):
    if not hasattr(dataset, "file_meta"):
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def make_slices(volume, modality="CT", positions=None, **tags):
    """Return one dataset per slice. `positions` overrides the slice positions from the grid of `volume`."""
    grid, intercept = volume.grid, -1024 if modality == "CT" else 0
    common_attributes = {
        "SOPClassUID": SOP_CLASS_BY_MODALITY[modality],
        "Modality": modality,
        "SpecificCharacterSet": "ISO_IR 192",
        "PatientName": "Phantom^Pelvis",
        "PatientID": "P1",
        "StudyInstanceUID": uid.generate_uid(),
        "StudyDate": "20200102",
        "StudyTime": "101010",
        "StudyID": "1",
        "SeriesInstanceUID": uid.generate_uid(),
        "FrameOfReferenceUID": uid.generate_uid(),
        "SeriesNumber": 2,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": format_decimals([grid.axes[:, 2], grid.axes[:, 1]]),
        "PixelSpacing": format_decimals(grid.spacing_mm[1:]),
        "SliceThickness": format_decimals(grid.spacing_mm[0])[0],
        "Rows": grid.shape[1],
        "Columns": grid.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": 16,
        "HighBit": 15,
        "PixelRepresentation": 1,
        **({"RescaleSlope": 1, "RescaleIntercept": intercept} if intercept else {}),
        **tags,
    }
    positions = [grid.get_physical_points((z, 0, 0)) for z in range(grid.shape[0])] if positions is None else positions
    return [
        make_dataset(
            **common_attributes,
            SOPInstanceUID=uid.generate_uid(),
            InstanceNumber=number,
            ImagePositionPatient=format_decimals(position),
            PixelData=np.rint(plane - intercept).astype("<i2").tobytes(),
        )
        for number, (plane, position) in enumerate(zip(volume.array, positions, strict=True), 1)
    ]


def save_datasets(datasets, directory, prefix="", syntax=uid.ExplicitVRLittleEndian):
    for number, dataset in enumerate(datasets):
        save_dataset(dataset, directory / f"{prefix}{number:03}.dcm", syntax)
    return directory


def write_series(volume, directory, modality="CT", **tags):
    return save_datasets(make_slices(volume, modality, **tags), directory)


def make_enhanced_ct(slices):
    """Return `slices` as one Enhanced CT object, with a different rescale intercept in each frame."""
    enhanced = copy.deepcopy(slices[0])
    enhanced.SOPClassUID, enhanced.NumberOfFrames = uid.EnhancedCTImageStorage, len(slices)
    enhanced.SharedFunctionalGroupsSequence = [
        make_dataset(
            PlaneOrientationSequence=[make_dataset(ImageOrientationPatient=enhanced.ImageOrientationPatient)],
            PixelMeasuresSequence=[make_dataset(PixelSpacing=enhanced.PixelSpacing)],
        )
    ]
    enhanced.PerFrameFunctionalGroupsSequence = [
        make_dataset(
            PlanePositionSequence=[make_dataset(ImagePositionPatient=image.ImagePositionPatient)],
            PixelValueTransformationSequence=[
                make_dataset(RescaleSlope=1, RescaleIntercept=image.RescaleIntercept - index)
            ],
        )
        for index, image in enumerate(slices)
    ]
    enhanced.PixelData = b"".join(
        (np.frombuffer(image.PixelData, "<i2") + index).tobytes() for index, image in enumerate(slices)
    )
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        delattr(enhanced, keyword)
    return enhanced


def make_structure_set(structures, frame_uid, geometric_type="CLOSED_PLANAR"):
    """Return an RTSTRUCT dataset. `structures` maps each ROI name to its contours, each of shape (n, 3)."""
    return make_dataset(
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        SpecificCharacterSet="ISO_IR 192",
        StructureSetROISequence=[
            make_dataset(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
            for number, name in enumerate(structures, 1)
        ],
        ROIContourSequence=[
            make_dataset(
                ReferencedROINumber=number,
                ROIDisplayColor=[255, 51, 0],
                ContourSequence=[
                    make_dataset(
                        ContourGeometricType=geometric_type,
                        NumberOfContourPoints=len(contour),
                        ContourData=np.round(contour, 3).ravel().tolist(),
                    )
                    for contour in contours
                ],
            )
            for number, contours in enumerate(structures.values(), 1)
        ],
        RTROIObservationsSequence=[
            make_dataset(ReferencedROINumber=number, RTROIInterpretedType="ORGAN")
            for number in range(1, len(structures) + 1)
        ],
    )


def write_rtstruct(path, structures, frame_uid, geometric_type="CLOSED_PLANAR"):
    return save_dataset(make_structure_set(structures, frame_uid, geometric_type), path, uid.ImplicitVRLittleEndian)


def make_circle_contour(grid, z_index, radius_mm, point_count=60, offset_mm=0.0):
    """Return a circle on the plane at `z_index`, centred `offset_mm` along x from the centre of `grid`."""
    angles = np.linspace(0, 2 * np.pi, point_count, endpoint=False)[:, None]
    centre = grid.get_physical_points((z_index, *(np.array(grid.shape[1:]) - 1) / 2)) + offset_mm * grid.axes[:, 2]
    return centre + radius_mm * (np.cos(angles) * grid.axes[:, 2] + np.sin(angles) * grid.axes[:, 1])


def make_sphere_contours(grid, radius_mm, z_indices=None):
    """Return the contours of a sphere at the centre of `grid`, on all its slices or at `z_indices`."""
    z_indices = np.arange(grid.shape[0]) if z_indices is None else np.asarray(z_indices)
    squared_radii = radius_mm**2 - ((z_indices - (grid.shape[0] - 1) / 2) * grid.spacing_mm[0]) ** 2
    return [
        make_circle_contour(grid, z_index, squared_radius**0.5)
        for z_index, squared_radius in zip(z_indices, squared_radii, strict=True)
        if squared_radius > 0
    ]
