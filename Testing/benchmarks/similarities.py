"""Reproduces Figure 2 of Heinrich et al. 2011 on a colour image, for each image metric and subpixel refinement.

    python -m Testing.benchmarks.similarities IMAGE

The red channel is registered to a warped copy of itself (single) and of the blue channel (multi). The warps are
B-splines whose control points move by up to 12 pixels (A) and 24 (B) along each axis.
"""

import sys
from itertools import product

import numpy as np
import SimpleITK as sitk

import SynthRegLib


def main(path):
    color_image = sitk.ReadImage(path)
    color_image.SetSpacing((1, 1))
    red, _, blue = (sitk.VectorIndexSelectionCast(color_image, index, sitk.sitkFloat32) for index in range(3))
    print("| Pair | Similarity | Before | Integer pixels | Spline | Continuous |\n|---|---|---|---|---|---|")
    for (modality, channel), (warp_name, max_displacement) in product(
        {"single": red, "multi": blue}.items(), {"A": 12, "B": 24}.items()
    ):
        rng, warp = (
            np.random.default_rng(max_displacement),
            sitk.BSplineTransformInitializer(red, [size // 50 for size in red.GetSize()]),
        )
        warp.SetParameters(rng.uniform(-max_displacement, max_displacement, warp.GetNumberOfParameters()).tolist())
        fixed = sitk.Resample(channel, warp, sitk.sitkBSpline, useNearestNeighborExtrapolator=True)
        points = rng.uniform(24, np.subtract(red.GetSize(), 24), (3000, 2))
        landmarks = points, np.array([warp.TransformPoint(point) for point in points])
        for similarity in ["ssd"] * (modality == "single") + ["ncc", "go", "mind"]:
            options = {"method": "csbp", "pathways": "none", "placement": "keep", "similarity": similarity}
            metric_tables = [
                SynthRegLib.register(
                    fixed, red, landmarks=landmarks, subvoxel=subvoxel, search_mm=max_displacement, **options
                ).metrics
                for subvoxel in ("none", "spline", "continuous")
            ]
            rows = [metric_tables[0][0], *(metrics[-1] for metrics in metric_tables)]
            cells = [f"{row['tre_mean_mm']:.2f} / {row['angular_error_deg']:.1f}" for row in rows]
            print(f"| {modality} {warp_name} | {similarity} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
