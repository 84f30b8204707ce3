file(GLOB_RECURSE module_scripts CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)

slicerMacroBuildScriptedModule(
  NAME SynthReg
  SCRIPTS ${module_scripts}
  RESOURCES Resources/Icons/SynthReg.png Resources/requirements.txt
  WITH_GENERIC_TESTS
  )

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT SynthReg.py)
endif()
