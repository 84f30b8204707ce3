"""Some test dependencies have wheels only for the Python version that Slicer embeds."""

SLICER_PYTHON_REASON = (
    "needs Python 3.12: python3.12 -m venv .venv312 && .venv312/bin/pip install -q -e '.[test]' "
    "&& .venv312/bin/pytest -n 2 -m slicer_python"
)
