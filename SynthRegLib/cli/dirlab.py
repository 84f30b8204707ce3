"""`synthreg dirlab`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from SynthRegLib.cli.console import print_table, show_progress_bar
from SynthRegLib.cli.options import add_option_flags
from SynthRegLib.progress import scale_progress

# The mean and standard deviation of the landmark error by case (Heinrich et al. 2011, Figure 4, column "csbp").
_PUBLISHED_ERRORS_MM = {1: (0.829, 0.944), 2: (0.842, 0.953), 3: (0.995, 1.058), 4: (1.271, 1.241), 5: (1.256, 1.520)}


@partial(add_option_flags, preset={"method": "csbp", "similarity": "ncc"})
def run_dirlab(
    directory: Annotated[Path, Argument(metavar="FOLDER", help="The directory of DIR-Lab's unpacked 4D CT cases.")],
    options: dict[str, Any],
    case: Annotated[list[int] | None, Option(metavar="N", help="A case to register. Default: all cases found.")] = None,
) -> None:
    """Print Figure 4 of Heinrich et al. 2011 for your copy of DIR-Lab's 4D CT.

    It registers exhale to inhale with csbp and ncc, as in the paper, unless you pass --method.
    """
    import numpy as np

    from SynthRegLib.api import register
    from SynthRegLib.formats.dirlab import list_cases, read_case

    case_numbers, rows = case or list_cases(directory), []
    with show_progress_bar() as progress:
        for index, number in enumerate(case_numbers):
            inputs = read_case(directory, number)
            case_progress = scale_progress(progress, index / len(case_numbers), (index + 1) / len(case_numbers))
            points = inputs.inhale_points, inputs.exhale_points
            result = register(inputs.inhale, inputs.exhale, landmarks=points, progress=case_progress, **options)
            errors: dict[str, Any] = {row["stage"]: (row["tre_mean_mm"], row["tre_sd_mm"]) for row in result.metrics}
            grid = inputs.exhale.grid
            snapped_points = grid.get_physical_points(
                np.rint(grid.get_continuous_indices(result.solution.warp.to_moving(points[0])))
            )
            distances_mm = np.linalg.norm(snapped_points - points[1], axis=1)
            errors |= {"snapped": (distances_mm.mean(), distances_mm.std()), "paper": _PUBLISHED_ERRORS_MM.get(number)}
            cells = {name: values and "{:.2f} ({:.2f})".format(*values) for name, values in errors.items()}
            rows.append(cells | {"case": f"Case {number}", "seconds": result.record.seconds})
    headings = {
        "case": "",
        "before": "Before",
        "after": "SynthReg",
        "snapped": "To the nearest voxel",
        "paper": "Published csbp",
        "seconds": "Seconds",
    }
    print_table(rows, headings, "Landmark error in mm: mean (standard deviation)")
