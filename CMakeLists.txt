cmake_minimum_required(VERSION 3.20)

project(SynthReg)

set(EXTENSION_CONTRIBUTORS "The SynthReg contributors")
set(EXTENSION_DESCRIPTION "Moves an MR and its contours onto a planning CT, and shows how far to trust them. Research software, not a certified medical device.")
set(EXTENSION_DEPENDS "NA")

# The extensions index reads these lines as text and expands no variable, so each URL is a literal.
# Before submission, replace the placeholder prefix with the URL that serves the repository's raw files.
set(EXTENSION_HOMEPAGE "https://example.invalid/SynthReg/README.md")
set(EXTENSION_ICONURL "https://example.invalid/SynthReg/Resources/SynthReg.png")
set(EXTENSION_SCREENSHOTURLS "https://example.invalid/SynthReg/Resources/Screenshot.png")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(SynthReg)

# The library goes beside the module. Listed from the module's folder as ../SynthRegLib, it would not be installed.
file(GLOB_RECURSE library_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} SynthRegLib/*)
list(FILTER library_files EXCLUDE REGEX "__pycache__")
set(library_scripts ${library_files})
set(library_resources ${library_files})
list(FILTER library_scripts INCLUDE REGEX "\\.py$")
list(FILTER library_resources EXCLUDE REGEX "\\.py$")
ctkMacroCompilePythonScript(
  TARGET_NAME SynthRegLib
  SCRIPTS "${library_scripts}"
  RESOURCES "${library_resources}"
  DESTINATION_DIR ${CMAKE_BINARY_DIR}/${Slicer_QTSCRIPTEDMODULES_LIB_DIR}
  INSTALL_DIR ${Slicer_INSTALL_QTSCRIPTEDMODULES_LIB_DIR}
  NO_INSTALL_SUBDIR
  )

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
