find_program(CCACHE ccache)
if(CCACHE)
  # Relative paths let a second checkout use the first one's objects.
  set(launcher ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE})
  set(CMAKE_C_COMPILER_LAUNCHER ${launcher})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${launcher})
endif()

find_program(LLD ld.lld)
if(LLD)
  add_link_options(-fuse-ld=lld)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/python.cmake)

# Torch's own CMake package insists on a CUDA toolkit, which we do not need.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c
          "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
  OUTPUT_VARIABLE TORCH_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
file(STRINGS ${TORCH_ROOT}/version.py TORCH_VERSION REGEX "^__version__")
string(REGEX MATCH "[0-9][^'\"]*" TORCH_VERSION "${TORCH_VERSION}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${TORCH_ROOT}/version.py)
if(TORCH_VERSION VERSION_LESS 2.11)
  message(FATAL_ERROR "framejit needs torch 2.11 or later, but ${TORCH_ROOT} is ${TORCH_VERSION}.")
endif()
# The development environments link to one copy of the headers, so that ccache sees one path.
file(REAL_PATH ${TORCH_ROOT}/include torch_include)
add_library(torch_cpu INTERFACE)
target_include_directories(torch_cpu SYSTEM INTERFACE ${torch_include}
                           ${torch_include}/torch/csrc/api/include)
target_compile_definitions(torch_cpu INTERFACE AT_PER_OPERATOR_HEADERS)
# Without OpenMP, at::parallel_for is silently serial.
target_compile_options(torch_cpu INTERFACE -fopenmp)
target_link_options(torch_cpu INTERFACE -fopenmp)
target_link_libraries(torch_cpu INTERFACE ${TORCH_ROOT}/lib/libtorch_cpu.so
                      ${TORCH_ROOT}/lib/libc10.so)

# GCC sees uninitialised reads in the constructor of c10::SmallVector, in the files given here.
function(allow_small_vectors)
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS
                              $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endfunction()

find_program(LLVM_CONFIG llvm-config-22)
if(NOT LLVM_CONFIG)
  message(FATAL_ERROR "framejit needs LLVM 22 with its static libraries (Debian's llvm-22-dev), but "
                      "llvm-config-22 is not on PATH. If it has another name, set LLVM_CONFIG to it.")
endif()
execute_process(COMMAND ${LLVM_CONFIG} --includedir OUTPUT_VARIABLE llvm_include
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${LLVM_CONFIG} --link-static --libfiles orcjit x86codegen nvptxcodegen
                OUTPUT_VARIABLE llvm_libraries OUTPUT_STRIP_TRAILING_WHITESPACE
                COMMAND_ERROR_IS_FATAL ANY)
separate_arguments(llvm_libraries)
add_library(llvm INTERFACE)
target_include_directories(llvm SYSTEM INTERFACE ${llvm_include})
target_link_libraries(llvm INTERFACE ${llvm_libraries} -l:libz.a -l:libzstd.a)
target_link_options(llvm INTERFACE -Wl,--gc-sections)
