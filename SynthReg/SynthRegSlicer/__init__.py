"""The Slicer side of SynthReg. Only `panel` and `application_api` need Qt, and no module here imports numba."""

import sys
from pathlib import Path

# An installed extension has SynthRegLib in the module's directory, and a checkout has it in the parent directory.
for _directory in Path(__file__).resolve().parents[1:3]:
    if (_directory / "SynthRegLib" / "__init__.py").is_file():
        sys.path.insert(0, str(_directory))
        break
