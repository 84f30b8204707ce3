"""Belief propagation with sub-voxel refinement, as an engine."""

from SynthRegLib.engines.csbp import CsbpSettings, run_belief_propagation
from SynthRegLib.engines.elastic import run_elastic_registration
from SynthRegLib.engines.engine import Engine
from SynthRegLib.grid.field import Field
from SynthRegLib.grid.geometry import Grid
from SynthRegLib.grid.spline import fit_smoothing_spline
from SynthRegLib.grid.warp import Warp
from SynthRegLib.similarity.descriptors import SIMILARITIES, Descriptor, make_pathway_descriptors
from SynthRegLib.similarity.image_metric import ImageMetric
from SynthRegLib.similarity.masked_image import MaskedImage

# A node in 2D has fewer voxels and neighbours, so it needs one more level and stronger regularization.
_SETTINGS = {3: CsbpSettings(), 2: CsbpSettings(label_counts=(256, 128, 48, 16), weight=0.5)}
_SPLINE_PENALTY = 1.0


class CsbpEngine(Engine):
    default_fusion_iterations = 1  # its search is global

    @property
    def uses_real_images(self) -> bool:
        """A synthetic image lacks the fine texture that a full-resolution search needs."""
        return self.similarity == "auto"

    def register_images(self, fixed: MaskedImage, moving: MaskedImage, grid: Grid) -> Field:
        weights = self.pathway_weights[0] * bool(moving.synthetic), self.pathway_weights[1] * bool(fixed.synthetic)

        def select_descriptors(*defaults: Descriptor) -> list[Descriptor]:
            if self.similarity == "auto":
                return [*defaults, *make_pathway_descriptors(weights)]
            return [SIMILARITIES[self.similarity]]

        metric = ImageMetric(fixed, moving, grid, select_descriptors(SIMILARITIES["mind"]))
        field = run_belief_propagation(metric, Warp(), self.search_mm, _SETTINGS[grid.dimension])
        if self.subvoxel == "none":
            return field
        warp = Warp(field=fit_smoothing_spline(field, _SPLINE_PENALTY))
        for scale, level in zip((2, 1), self.levels, strict=True) if self.subvoxel == "continuous" else ():
            descriptors = select_descriptors(*level.descriptors)
            metric = ImageMetric(fixed, moving, grid.scale_spacing(scale), descriptors, row_step=level.row_step)
            warp = run_elastic_registration([metric], warp, level.elastic, self.voxel_mm)
        return warp.field or field
