import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from Testing.interpreters import SLICER_PYTHON_REASON


def pytest_runtest_setup(item):
    if item.get_closest_marker("slicer_python") and not (find_spec("slicer") and find_spec("highdicom")):
        pytest.skip(SLICER_PYTHON_REASON)


@pytest.fixture(scope="session")
def small_phantom():
    """A simulated pelvis with 3 mm spacing. It is shared between tests, which must not modify it."""
    from SynthRegLib.phantom import pelvis

    return pelvis(seed=0, spacing_mm=3)


@pytest.fixture(scope="session")
def decimal_comma_environment(tmp_path_factory):
    """Environment variables that select a generated German UTF-8 locale, whose decimal separator is a comma."""
    if sys.platform != "linux":
        pytest.skip("needs glibc's localedef")
    locale_directory = tmp_path_factory.mktemp("locales")
    subprocess.run(["localedef", "-i", "de_DE", "-f", "UTF-8", locale_directory / "de_DE.UTF-8"], check=True)
    variables = {"LOCPATH": str(locale_directory), "LC_ALL": "de_DE.UTF-8", "LANG": "de_DE.UTF-8"}
    script = "import locale; locale.setlocale(locale.LC_ALL, ''); print(locale.str(1.5))"
    output = subprocess.check_output([sys.executable, "-c", script], env=os.environ | variables, text=True)
    assert output.strip() == "1,5"
    return variables
