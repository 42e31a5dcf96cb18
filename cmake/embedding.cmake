# Installs the headers and the CMake package for hosts, and defines framejit-python if it can.
# All but that program goes into the Python package's folder, where find_package also looks.
include(CheckSymbolExists)
include(CMakePackageConfigHelpers)

file(STRINGS pyproject.toml framejit_version REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" framejit_version "${framejit_version}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS pyproject.toml)
write_basic_package_version_file(framejit-config-version.cmake VERSION ${framejit_version}
                                 COMPATIBILITY SameMinorVersion)
configure_file(cmake/framejit-config.cmake.in framejit-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/framejit-config.cmake
              ${PROJECT_BINARY_DIR}/framejit-config-version.cmake DESTINATION framejit/cmake)
install(DIRECTORY include DESTINATION framejit)
if(NOT SKBUILD)
  install(DIRECTORY python/framejit DESTINATION . FILES_MATCHING REGEX "\\.(pyi?|typed)$"
          PATTERN __pycache__ EXCLUDE)
endif()

find_package(Python QUIET COMPONENTS Interpreter Development.Module
             OPTIONAL_COMPONENTS Development.Embed)
if(TARGET Python::Python)
  # A static library may need another compiler or linker than ours.
  block()
    set(CMAKE_REQUIRED_LIBRARIES Python::Python)
    get_directory_property(CMAKE_REQUIRED_LINK_OPTIONS LINK_OPTIONS)
    check_symbol_exists(Py_RunMain Python.h FRAMEJIT_CAN_EMBED)
  endblock()
endif()
if(NOT FRAMEJIT_CAN_EMBED)
  message(STATUS "This Python has no library to embed, so framejit-python is left out")
  return()
endif()

add_library(framejit_host INTERFACE)
target_include_directories(framejit_host INTERFACE include)
target_link_libraries(framejit_host INTERFACE Python::Python)

add_executable(framejit-python runtime/interpreter_main.cpp)
target_link_libraries(framejit-python PRIVATE framejit_host)
# If Python's library is static, extension modules get its symbols from the program.
set_target_properties(framejit-python PROPERTIES ENABLE_EXPORTS ON INSTALL_RPATH_USE_LINK_PATH ON)
if(SKBUILD)
  install(TARGETS framejit-python DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS framejit-python DESTINATION bin)
endif()
