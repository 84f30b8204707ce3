"""Flags that are shared by several subcommands."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import wraps
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from SynthRegLib.errors import InputError
from SynthRegLib.registration import options as choices
from SynthRegLib.registration.methods import METHODS
from SynthRegLib.registration.options import Options, parse_options

OutputDirectory = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The output directory.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing results.")]
ModelFile = Annotated[
    Path | None,
    Option("--model", metavar="FILE", help="A site's synthesis model. By default, one is trained on the image pair."),
]
AllowDifferentPatients = Annotated[
    bool, Option("--allow-different-patients", help="Proceed although the DICOM patient attributes differ.")
]

# The metavar or the choices, and the help text, of each field of `Options`.
_FLAG_HELP: dict[str, tuple[tuple[str, ...] | str | None, str]] = {
    "method": (tuple(METHODS), "The registration method."),
    "pathways": (choices.PATHWAYS, "The synthesis pathways that drive the registration. For all methods."),
    "fixed_modality": (choices.MODALITIES, "The modality of the fixed scan. For all methods."),
    "moving_modality": (choices.MODALITIES, "The modality of the moving scan. For all methods."),
    "placement": (
        choices.PLACEMENTS,
        "The initial alignment: a global search, a local refinement of the stored position, or the stored position. "
        "For all methods.",
    ),
    "match_margin_mm": ("MM", "The margin around the region of --match-on or --match-mask. For method rigid only."),
    "rigid_prostate": (
        None,
        "Penalize changes of the prostate's shape and volume. For method auto only, but all methods accept "
        "--no-rigid-prostate.",
    ),
    "fusion_iterations": ("N", "The maximum number of dual-core fusion iterations. For methods demons, syn and csbp."),
    "layers": ("N", "The number of auto-context layers, if synthesis is trained on the image pair. For all methods."),
    "similarity": (choices.SIMILARITIES, "The image metric. For methods csbp (ssd, ncc, go, mind) and syn (ncc, mi)."),
    "search_mm": ("MM", "The range of the discrete displacement search along each axis. For all methods."),
    "subvoxel": (choices.SUBVOXEL, "The subvoxel refinement of the discrete displacements. For method csbp only."),
}


class StrictCommand(TyperCommand):
    """A command that rejects a repeated single-value flag. Typer would silently keep only the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, parsed_parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(parsed_parameters).items():
            is_switch = getattr(parameter, "is_flag", False) and not parameter.secondary_opts
            if count > 1 and not (parameter.multiple or is_switch):
                ctx.fail(f"{parameter.opts[0]} was given {count} times, but takes one value. Pass it once.")
        return super().parse_args(ctx, args)


def add_option_flags(command: Callable[..., None], preset: Mapping[str, str] = {}) -> Callable[..., None]:
    """Return `command` with a flag for each field of `Options`.

    Only the flags that the user set are validated and passed to `command`, as `options`. Without `--method`, they are
    merged over `preset` first.
    """
    declared = [parameter for parameter in signature(command).parameters.values() if parameter.name != "options"]
    flags = [_make_flag(field.name, field.type, preset.get(field.name, field.default)) for field in fields(Options)]

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        options = {flag.name: value for flag in flags if (value := arguments.pop(flag.name)) is not None}
        options = options if "method" in options else {**preset, **options}
        parse_options(options)
        command(**arguments, options=options)

    parameters = [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in declared + flags]
    run_command.__signature__ = signature(command).replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def parse_assignments(flag: str, arguments: list[str] | None, example: str) -> dict[str, str]:
    """Return the NAME=VALUE `arguments` of the repeatable `flag` as a dictionary. `example` is for error messages."""
    for text in arguments or []:
        if "=" not in text:
            raise InputError(f"{flag} is {text!r}, which has no '='. Use the form {flag} {example}.")
    values: dict[str, str] = {}
    for name, value in (text.rsplit("=", 1) for text in arguments or []):
        if values.setdefault(name, value) != value:
            raise InputError(f"{flag} assigns two values to {name!r}: {values[name]!r} and {value!r}. Remove one.")
    return values


def _make_flag(name: str, value_type: Any, default: object) -> Parameter:
    metavar, help_text = _FLAG_HELP[name]
    option = Option(
        metavar="|".join(metavar) if isinstance(metavar, tuple) else metavar,
        help=help_text if default is None else f"{help_text} Default: {'on' if default is True else default}.",
        show_default=False,
    )
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[value_type | None, option])
