"""Reads and writes segmentation nodes. Segments are read separately, which preserves overlaps without resampling."""

from collections import Counter

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from SynthRegLib.contours.segment import RT_TYPE_TAG, TERMINOLOGY_TAG, Segment
from SynthRegLib.errors import InputError
from SynthRegLib.grid.geometry import Grid, transform_points
from SynthRegLib.grid.volume import Volume
from SynthRegLib.worker.protocol import Coroutine, PlanarContours, RoiSource, Transformed
from SynthRegSlicer.scene import dicom_source, transforms
from SynthRegSlicer.scene.transforms import Node
from SynthRegSlicer.scene.volumes import get_voxel_array

TRANSFORM_PROBE_GRID = Grid((2, 2, 2), np.diag([200.0, 200, 200, 1])).make_subgrid((-0.5, -0.5, -0.5), (2, 2, 2))
"""The grid on which the parent transforms of a segmentation are sampled for a digest."""
_LABELMAP, _PLANAR_CONTOUR = "Binary labelmap", "Planar contour"
_ROI_NUMBER_TAG = "DicomRtImport.RoiNumber"
_EMPTY_MASK = Volume(np.zeros((1, 1, 1), bool), Grid((1, 1, 1), np.eye(4)))
_SURFACE_VOXELS_PER_AXIS, _MIN_SURFACE_SPACING_MM = 160, 0.4
_MIN_SAMPLE_SPACING_MM, _MAX_SAMPLE_COUNT = 2.0, 200_000
_VOXELS_PER_STEP = 16_000_000


def list_segment_ids(node: Node | None) -> list[str]:
    return list(node.GetSegmentation().GetSegmentIDs()) if node else []


def read_segment_label(node: Node, segment_id: str) -> Segment:
    """Return the metadata of a segment (name, colour, terminology and RT type), with an empty mask."""
    segment = node.GetSegmentation().GetSegment(segment_id)
    terminology, rt_type = vtk.reference(""), vtk.reference("")
    segment.GetTag(TERMINOLOGY_TAG, terminology)
    segment.GetTag(RT_TYPE_TAG, rt_type)
    return Segment(
        name=segment.GetName() or "",
        mask=_EMPTY_MASK,
        color=tuple(segment.GetColor()),
        terminology=str(terminology),
        rt_type=str(rt_type),
    )


def find_roi_sources(node: Node) -> dict[str, RoiSource]:
    """Return, by segment ID, the RTSTRUCT entry of each segment that SlicerRT loaded."""
    roi_numbers = {}
    for segment_id in list_segment_ids(node):
        if node.GetSegmentation().GetSegment(segment_id).GetTag(_ROI_NUMBER_TAG, number := vtk.reference("")):
            roi_numbers[segment_id] = str(number)
    path = dicom_source.find_database_file(dicom_source.get_instance_uids(node)) if roi_numbers else ""
    counts = Counter(roi_numbers.values())  # a segment that is copied from another structure set keeps its number
    return {
        segment_id: RoiSource(path, int(number) if counts[number] == 1 else None)
        for segment_id, number in roi_numbers.items()
    }


def read_local_shape(node: Node, segment_id: str) -> Coroutine[Volume | PlanarContours]:
    """Return a segment's shape in local coordinates, without adding a representation to `node`."""
    segmentation = node.GetSegmentation()
    source, representation_name = segmentation.GetSegment(segment_id), segmentation.GetSourceRepresentationName()
    if (shape := source.GetRepresentation(representation_name)) is None or not shape.GetNumberOfPoints():
        return _EMPTY_MASK
    if representation_name == _PLANAR_CONTOUR:
        return PlanarContours(_read_planar_contours(shape))
    if representation_name != _LABELMAP:
        source = _rasterize_surface(source, representation_name)
        yield None
    return (yield from _extract_label_mask(source.GetRepresentation(_LABELMAP), source.GetLabelValue()))


def get_bounding_grid(shape: Volume | PlanarContours) -> Grid:
    """Return a grid that contains `shape`, padded to include its surface."""
    if isinstance(shape, Volume):
        return shape.grid.pad(shape.grid.spacing_mm.max())
    points = np.concatenate(shape.outlines)
    return _EMPTY_MASK.grid.make_subgrid(points.min(axis=0), np.ceil(np.ptp(points, axis=0)) + 1).pad(5)


def transform_shape_to_world(
    shape: Volume | PlanarContours, world_to_local: vtk.vtkAbstractTransform
) -> Coroutine[Volume | PlanarContours | Transformed]:
    """Return `shape` in world coordinates. A non-linear transform is sampled for the worker to apply."""
    if (matrix := transforms.get_linear_matrix(world_to_local)) is None:
        local_grid = get_bounding_grid(shape)
        return (
            yield from make_transformed_shape(
                shape, world_to_local, local_grid.with_spacing(np.minimum(local_grid.spacing_mm, 1.5)), unbounded=True
            )
        )
    local_to_world = np.linalg.inv(matrix)
    if isinstance(shape, PlanarContours):
        return PlanarContours([transform_points(local_to_world, contour) for contour in shape.outlines])
    return Volume(shape.array, shape.grid.apply_affine(local_to_world))


def make_transformed_shape(
    shape: Volume | PlanarContours, world_to_local: vtk.vtkAbstractTransform, target_grid: Grid, unbounded: bool = False
) -> Coroutine[Volume | Transformed]:
    """Return the data that the worker needs to resample `shape` through `world_to_local` onto `target_grid`.

    The output grid covers only the transformed shape. If `unbounded`, it may extend beyond `target_grid`.
    """
    if is_empty(shape):
        return _EMPTY_MASK
    grid = yield from transforms.find_transformed_extent(
        get_bounding_grid(shape), world_to_local.GetInverse(), target_grid, margin_mm=3
    )
    if not unbounded:
        if (box := target_grid.get_bounding_box(grid.get_corner_points())) is None:
            return _EMPTY_MASK
        grid = target_grid.crop(box)
    sampling_grid = grid.with_spacing(
        max(_MIN_SAMPLE_SPACING_MM, (grid.extent_mm.prod() / _MAX_SAMPLE_COUNT) ** (1 / 3))
    )
    return Transformed(shape, (yield from transforms.sample_transform(world_to_local, sampling_grid)), grid)


def is_empty(shape: Volume | PlanarContours) -> bool:
    return isinstance(shape, Volume) and not shape.array.any()


def compute_shape_digest(shape: Volume | PlanarContours) -> str:
    if isinstance(shape, PlanarContours):
        return transforms.compute_array_digest(points=np.concatenate(shape.outlines))
    return (
        "empty"
        if is_empty(shape)
        else transforms.compute_array_digest(shape.array, points=shape.grid.get_corner_points())
    )


def make_unique_id(node: Node, preferred_id: str) -> str:
    segmentation = node.GetSegmentation()
    return segmentation.GenerateUniqueSegmentID(preferred_id) if segmentation.GetSegment(preferred_id) else preferred_id


def write_segment(node: Node, segment_id: str, segment: Segment, reference_grid: Grid) -> None:
    """Add `segment`, or replace the mask of `segment_id`. Each segment has a separate layer on `reference_grid`."""
    image = slicer.vtkOrientedImageData()
    image.SetImageToWorldMatrix(transforms.get_ijk_to_ras(reference_grid))
    is_nonempty = segment.mask.array.any()
    start_index = (
        np.rint(reference_grid.get_continuous_indices(segment.mask.grid.get_physical_points((0, 0, 0)))).astype(int)
        * is_nonempty
    )
    image.SetExtent(np.column_stack([start_index, start_index + segment.mask.grid.shape - 1])[::-1].ravel().tolist())
    image.AllocateScalars(vtk.VTK_UNSIGNED_CHAR, 1)
    get_voxel_array(image)[:] = segment.mask.array
    segmentation = node.GetSegmentation()
    if segmentation.GetSegment(segment_id) is None:
        node.AddSegmentFromBinaryLabelmapRepresentation(image, segment.name, None, segment_id)
        write_segment_label(node, segment_id, segment)
    else:
        segmentation.SeparateSegmentLabelmap(segment_id)
        logic = slicer.vtkSlicerSegmentationsModuleLogic
        logic.SetBinaryLabelmapToSegment(image, node, segment_id, logic.MODE_REPLACE)


def write_segment_label(node: Node, segment_id: str, segment: Segment) -> None:
    target = node.GetSegmentation().GetSegment(segment_id)
    target.SetName(segment.name)
    if segment.color:
        target.SetColor(segment.color)
    for tag, value in ((TERMINOLOGY_TAG, segment.terminology), (RT_TYPE_TAG, segment.rt_type)):
        if value:
            target.SetTag(tag, value)


def set_reference_geometry(segmentation: slicer.vtkSegmentation, grid: Grid) -> None:
    """Set `grid` as the voxel geometry on which `segmentation` is painted or rasterised."""
    extent = [bound for size in grid.shape[::-1] for bound in (0, size - 1)]
    geometry = slicer.vtkSegmentationConverter.SerializeImageGeometry(transforms.get_ijk_to_ras(grid), extent)
    name = slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName()
    segmentation.SetConversionParameter(name, geometry)


def _extract_label_mask(image: vtk.vtkImageData, label: int) -> Coroutine[Volume]:
    if image is None or image.IsEmpty() or not image.GetPointData().GetScalars():
        return _EMPTY_MASK
    matrix = vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    layer = Volume(get_voxel_array(image), transforms.make_grid(matrix, image.GetExtent()))
    mask = np.empty(layer.array.shape, bool)
    slices_per_step = max(1, _VOXELS_PER_STEP // mask[0].size)
    for k in range(0, len(mask), slices_per_step):
        np.equal(layer.array[k : k + slices_per_step], label, out=mask[k : k + slices_per_step])
        yield None
    return layer.with_array(mask).crop_to_nonzero()


def _rasterize_surface(source: slicer.vtkSegment, representation_name: str) -> slicer.vtkSegment:
    """Return a copy of the surface segment `source` with a label map whose spacing is scaled to its size."""
    copy, temporary_segmentation = slicer.vtkSegment(), slicer.vtkSegmentation()
    copy.AddRepresentation(representation_name, source.GetRepresentation(representation_name))
    temporary_segmentation.SetSourceRepresentationName(representation_name)
    temporary_segmentation.AddSegment(copy, "copy")
    bounds = [0.0] * 6
    copy.GetBounds(bounds)
    corners = transforms.convert_ras_lps(np.reshape(bounds, (3, 2)).T)
    size_mm = np.ptp(corners, axis=0)
    spacing_mm = max(size_mm.max() / _SURFACE_VOXELS_PER_AXIS, _MIN_SURFACE_SPACING_MM)
    set_reference_geometry(
        temporary_segmentation,
        _EMPTY_MASK.grid.make_subgrid(corners.min(axis=0) - spacing_mm / 2, size_mm // spacing_mm + 3, spacing_mm),
    )
    if not temporary_segmentation.CreateRepresentation(_LABELMAP):
        raise InputError(
            f"Slicer cannot convert the {representation_name} representation of '{source.GetName()}' "
            "to a binary label map. Convert it in the Segmentations module first."
        )
    return copy


def _read_planar_contours(shape: vtk.vtkPolyData) -> list[np.ndarray]:
    points = transforms.convert_ras_lps(vtk_to_numpy(shape.GetPoints().GetData()))
    return [
        points[indices]
        for cells in (shape.GetLines(), shape.GetPolys())
        if cells.GetNumberOfCells()
        for indices in np.split(vtk_to_numpy(cells.GetConnectivityArray()), vtk_to_numpy(cells.GetOffsetsArray())[1:-1])
    ]
