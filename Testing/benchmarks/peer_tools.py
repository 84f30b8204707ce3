"""Third-party tools, configured for rigid and then deformable CT-MR registration as their manuals suggest.

Each function takes two image paths and a scratch directory. It returns a function that converts the result to a
SimpleITK transform, so that the conversion is not timed.
"""

from importlib.util import find_spec

import SimpleITK as sitk


def register_with_simpleitk(fixed_path, moving_path, scratch):
    """Register with Mattes mutual information: rigid, and then a B-spline with a knot spacing of 30 mm."""
    fixed, moving = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (fixed_path, moving_path))

    def make_stage(transform, shrink_factors, sample_count):
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        sampling_fractions = [min(1, sample_count * factor**3 / fixed.GetNumberOfPixels()) for factor in shrink_factors]
        method.SetMetricSamplingPercentagePerLevel(sampling_fractions, 1)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetShrinkFactorsPerLevel(shrink_factors)
        method.SetSmoothingSigmasPerLevel([factor / 2 for factor in shrink_factors])
        method.SetInitialTransform(transform)
        return method

    rigid = sitk.Euler3DTransform()
    rigid.SetCenter(fixed.TransformContinuousIndexToPhysicalPoint([size / 2 for size in fixed.GetSize()]))
    method = make_stage(rigid, [4, 2], 20_000)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 200)
    method.SetOptimizerScalesFromPhysicalShift()
    method.Execute(fixed, moving)

    mesh_size = [
        max(1, round(size * spacing / 30)) for size, spacing in zip(fixed.GetSize(), fixed.GetSpacing(), strict=True)
    ]
    spline = sitk.BSplineTransformInitializer(fixed, mesh_size)
    method = make_stage(spline, [2], 10_000)
    method.SetMovingInitialTransform(rigid)
    method.SetOptimizerAsLBFGSB(numberOfIterations=15)
    method.Execute(fixed, moving)
    return lambda: sitk.CompositeTransform([rigid, spline])


def register_with_elastix(fixed_path, moving_path, scratch):
    """Register with the default rigid and B-spline parameter maps, and a knot spacing of 16 mm."""
    import itk

    fixed, moving = (itk.imread(str(path), itk.F) for path in (fixed_path, moving_path))
    parameters = itk.ParameterObject.New()
    parameters.AddParameterMap(parameters.GetDefaultParameterMap("rigid", 3))
    parameters.AddParameterMap(parameters.GetDefaultParameterMap("bspline", 3, 16.0))
    parameters.SetParameter("WriteResultImage", "false")
    parameters.SetParameter("AutomaticTransformInitialization", "false")
    parameters.SetParameter("RequiredRatioOfValidSamples", "0.01")
    _, result = itk.elastix_registration_method(fixed, moving, parameter_object=parameters, log_to_console=False)

    def read_transform():
        field = itk.transformix_deformation_field(moving, result, output_directory=str(scratch))
        itk.imwrite(field, str(scratch / "field.mha"))
        return _read_displacement_field(scratch / "field.mha")

    return read_transform


def register_with_ants(fixed_path, moving_path, scratch):
    """Register with SyN and mutual information, after the rigid and affine stages."""
    import ants

    fixed, moving = (ants.image_read(str(path)) for path in (fixed_path, moving_path))
    result = ants.registration(fixed, moving, "SyNRA", initial_transform="identity", outprefix=f"{scratch}/")
    warp, linear = result["fwdtransforms"]
    return lambda: sitk.CompositeTransform([sitk.ReadTransform(linear), _read_displacement_field(warp)])


def register_with_greedy(fixed_path, moving_path, scratch):
    """Register with normalized mutual information: rigid and then deformable."""
    from picsl_greedy import Greedy3D

    tool, images = Greedy3D(), "-V 0 -m NMI -i fixed moving"
    fixed, moving = (sitk.ReadImage(path, sitk.sitkFloat32) for path in (fixed_path, moving_path))
    tool.execute(f"{images} -a -dof 6 -ia-identity -n 100x50x0 -o rigid", fixed=fixed, moving=moving, rigid=None)
    tool.execute(f"{images} -it rigid -n 100x50x10 -s 3vox 1vox -o warp", warp=None)

    def read_transform():
        tool.execute("-V 0 -rf fixed -r warp rigid -rc composite", composite=None)
        return sitk.DisplacementFieldTransform(sitk.Cast(tool["composite"], sitk.sitkVectorFloat64))

    return read_transform


def find_installed_tools():
    """Return the registration function of each installed tool, by name. SimpleITK is always included."""
    tools = {
        "SimpleITK": ("SimpleITK", register_with_simpleitk),
        "elastix": ("itk", register_with_elastix),
        "ANTs": ("ants", register_with_ants),
        "greedy": ("picsl_greedy", register_with_greedy),
    }
    return {name: tool for name, (module, tool) in tools.items() if find_spec(module)}


def _read_displacement_field(path):
    return sitk.DisplacementFieldTransform(sitk.ReadImage(path, sitk.sitkVectorFloat64))
