import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

# Slicer's macros require a Slicer build. These stubs copy files to the same paths, relative to the calling directory.
SLICER_CMAKE_STUBS = """
set(Slicer_QTSCRIPTEDMODULES_LIB_DIR modules)
set(Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR modules)
foreach(name Slicer_USE_FILE Slicer_EXTENSION_GENERATE_CONFIG Slicer_EXTENSION_CPACK)
  set(${name} ${CMAKE_CURRENT_LIST_DIR}/nothing.cmake)
endforeach()
function(ctkMacroCompilePythonScript)
  cmake_parse_arguments(ARG NO_INSTALL_SUBDIR "TARGET_NAME;DESTINATION_DIR;INSTALL_DIR" "SCRIPTS;RESOURCES" ${ARGN})
  foreach(path ${ARG_SCRIPTS} ${ARG_RESOURCES})
    configure_file(${path} ${ARG_DESTINATION_DIR}/${path} COPYONLY)
  endforeach()
  install(DIRECTORY ${ARG_DESTINATION_DIR}/ DESTINATION ${ARG_INSTALL_DIR})
endfunction()
function(slicerMacroBuildScriptedModule)
  cmake_parse_arguments(MODULE WITH_GENERIC_TESTS NAME "SCRIPTS;RESOURCES" ${ARGN})
  ctkMacroCompilePythonScript(SCRIPTS ${MODULE_SCRIPTS} RESOURCES ${MODULE_RESOURCES}
    DESTINATION_DIR ${CMAKE_BINARY_DIR}/modules INSTALL_DIR modules)
endfunction()
"""


def list_files(directory):
    return {path.relative_to(directory) for path in directory.rglob("*.*") if "__pycache__" not in path.parts}


@pytest.mark.skipif(not (shutil.which("cmake") and shutil.which("c++")), reason="needs cmake and a compiler")
def test_installed_tree_contains_module_and_library_and_launches_bundled_worker(tmp_path):
    (tmp_path / "SlicerConfig.cmake").write_text(SLICER_CMAKE_STUBS)
    (tmp_path / "nothing.cmake").touch()
    build_directory, install_directory = tmp_path / "build", tmp_path / "Zoë 李"
    subprocess.run(["cmake", "-S", ROOT, "-B", build_directory, f"-DSlicer_DIR={tmp_path}"], check=True)
    subprocess.run(["cmake", "--install", build_directory, "--prefix", install_directory], check=True)

    modules = install_directory / "modules"
    assert list_files(modules / "SynthRegLib") == list_files(ROOT / "SynthRegLib")
    assert list_files(ROOT / "SynthReg") - list_files(modules) == {Path("CMakeLists.txt")}
    assert [path.name for path in modules.glob("*.py")] == ["SynthReg.py"]
    script = "import sys; sys.path.append(sys.argv[1]); import SynthRegSlicer.child_process as module"
    script += "; print(module._LAUNCH_SCRIPT)"
    output = subprocess.check_output([sys.executable, "-Xutf8", "-c", script, modules], cwd=tmp_path, encoding="utf-8")
    assert Path(output.strip()) == modules / "SynthRegLib" / "worker" / "launch.py"


def test_extension_index_entry_and_images_exist():
    assert json.loads((ROOT / "SynthReg.json").read_text())["category"] == "Registration"
    for image_path in ("Resources/SynthReg.png", "Resources/Screenshot.png"):
        assert image_path in (ROOT / "CMakeLists.txt").read_text()
        assert (ROOT / image_path).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("variable", ["HOMEPAGE", "ICONURL", "SCREENSHOTURLS"])
def test_urls_are_literals_of_existing_files_under_the_documented_placeholder(variable):
    """The extensions index matches a regular expression against the file, and downloads the matched URLs."""
    placeholder = "https://example.invalid/SynthReg"
    assert f"`{placeholder}`" in (ROOT / "docs/slicer.md").read_text("utf-8")
    (url,) = re.findall(rf'set\(EXTENSION_{variable} "(.+)"\)', (ROOT / "CMakeLists.txt").read_text())
    assert url.startswith(placeholder)
    assert (ROOT / url.removeprefix(f"{placeholder}/")).is_file()
