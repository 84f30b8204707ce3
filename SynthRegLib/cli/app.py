"""The Typer application and its subcommands."""

from typing import Annotated

import typer

from SynthRegLib import __version__
from SynthRegLib.cli.cohort import run_batch, run_evaluate, run_train
from SynthRegLib.cli.demo import run_demo
from SynthRegLib.cli.dirlab import run_dirlab
from SynthRegLib.cli.options import StrictCommand
from SynthRegLib.cli.register import run_register
from SynthRegLib.cli.synthesize import run_synthesize

# Rich formatting is disabled: its panels wrap long paths, and its tracebacks can print patient data.
app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"SynthReg {__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Register an MR to a planning CT, propagate its contours, and assess the quality of the result.

    This is research software, not a certified medical device.
    """


for command in (
    run_demo,
    run_register,
    run_train,
    run_synthesize,
    run_evaluate,
    run_batch,
    run_dirlab,
):  # in help order
    app.command(command.__name__.removeprefix("run_"), cls=StrictCommand)(command)
