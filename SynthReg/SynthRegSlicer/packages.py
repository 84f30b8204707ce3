"""Installs the worker's packages into a private directory, so that Slicer's packages are never modified."""

import os
import re
import shutil
import sys
import sysconfig
import tempfile
from importlib.metadata import distributions
from pathlib import Path

from SynthRegLib.errors import InputError, SynthRegError
from SynthRegLib.formats.atomic import rename_paths_with_rollback
from SynthRegLib.progress import Progress
from SynthRegLib.worker.protocol import Coroutine
from SynthRegSlicer.child_process import ChildProcess

REQUIREMENTS = Path(__file__).parents[1] / "Resources" / "requirements.txt"


class SetupRequiredError(SynthRegError):
    """The worker's packages are missing or broken."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"SynthReg's packages are not set up ({cause}). Press Set up, or call logic.set_up().")


def get_package_directory() -> Path:
    """Return the install directory, which is specific to the Python version and platform of the binary wheels."""
    root = Path(os.environ.get("SYNTHREG_HOME") or Path.home() / ".synthreg")
    return root / f"packages-{sys.implementation.cache_tag}-{sysconfig.get_platform()}"


def list_missing_packages() -> list[str]:
    """Return the requirements that neither the private directory nor `sys.path` satisfies, without importing them."""
    requirements = (line.split(">=") for line in REQUIREMENTS.read_text("utf-8").split())
    return [name for name, min_version in requirements if not _is_installed(name, min_version)]


def install_packages(wheels: str | Path | None, progress: Progress) -> Coroutine[None]:
    """Install the requirements from the package index or, if `wheels` is given, only from that directory.

    A previous installation is replaced only after the new installation is complete.
    """
    if wheels is not None and not any(Path(wheels).glob("*.whl")):
        raise InputError(f"The directory {wheels} contains no .whl files. Populate it with `pip download` first.")
    target = get_package_directory()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        staging = Path(tempfile.mkdtemp(prefix="unfinished-", dir=target.parent))
    except OSError as error:
        raise SynthRegError(
            f"Cannot write to {target.parent} ({error}). Set SYNTHREG_HOME to a writable directory."
        ) from None
    index_options = [] if wheels is None else ["--no-index", "--find-links", str(wheels)]
    options = [
        "--only-binary",
        ":all:",
        "--disable-pip-version-check",
        "--no-input",
        "--no-warn-conflicts",
        *index_options,
    ]
    pip = ChildProcess("pip", "install", *options, "--target", str(staging / "new"), "-r", str(REQUIREMENTS))
    try:
        while pip.is_running:
            log = pip.read_error_output(10_000)
            fetched_count = len(re.findall(r"^(Collecting|Processing) ", log, re.MULTILINE))  # pip reports no total
            stage = (
                "Installing the packages" if "Installing collected" in log else f"Fetching package {fetched_count + 1}"
            )
            progress(stage, fetched_count / (fetched_count + 15))
            yield True
        if pip.process.returncode:
            raise SynthRegError(
                "pip could not install the packages. Without internet access, set up from a directory of wheels.\n"
                f"{pip.read_error_output(4)}"
            )
        _replace_directory(staging / "new", target, staging.with_name(staging.name.replace("unfinished", "previous")))
    finally:
        pip.stop()
        shutil.rmtree(staging, ignore_errors=True)


def _replace_directory(source: Path, target: Path, backup: Path) -> None:
    """Rename `source` to `target`. An existing `target` is moved to `backup`, and restored on failure."""
    try:
        rename_paths_with_rollback([(target, backup), (source, target)] if target.exists() else [(source, target)])
    except OSError as error:
        location = f" The previous packages are in {backup}." if backup.exists() else ""
        raise SynthRegError(
            f"Cannot move the packages to {target} ({error}).{location} Close any program that uses that directory, "
            "such as another Slicer or a virus scanner, and set up again."
        ) from error
    shutil.rmtree(backup, ignore_errors=True)


def _is_installed(name: str, min_version: str) -> bool:
    distribution = next(iter(distributions(name=name, path=[str(get_package_directory()), *sys.path])), None)
    return distribution is not None and _parse_version(distribution.version) >= _parse_version(min_version)


def _parse_version(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]
