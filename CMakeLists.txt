cmake_minimum_required(VERSION 3.25)
project(framejit LANGUAGES C CXX)

option(FRAMEJIT_BUILD_TESTS "Build the GoogleTest suites" OFF)
option(FRAMEJIT_SANITIZE "Build with AddressSanitizer and UBSan" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

include(cmake/dependencies.cmake)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffunction-sections)
include_directories(${PROJECT_SOURCE_DIR})
if(FRAMEJIT_SANITIZE)
  # With these checks, even -O1 takes three times as long to compile.
  add_compile_options(-O0 -g1 -fsanitize=address,undefined -fno-sanitize=vptr
                      -D_GLIBCXX_ASSERTIONS -w)
  add_link_options(-fsanitize=address,undefined)
endif()

# Symbolic sizes, and the rules that give an operator's results in them.
include(cmake/sizes.cmake)
# Tensor graphs: everything from an ir::Graph to running kernels. Knows no Python.
include(cmake/graphs.cmake)
# Python traces: the tracer, guards, glue and the extension module.
include(cmake/traces.cmake)
# The bridge to custom backends.
include(cmake/backends.cmake)
# Derivatives of tensor graphs, and the autograd nodes that run them.
include(cmake/autodiff.cmake)
# Cutting graphs into pieces: at operators, or by what a backend supports.
include(cmake/splitting.cmake)
# Computing once what follows from weights alone.
include(cmake/freezing.cmake)
# The process-wide hook.
include(cmake/hook.cmake)
# Headers and a CMake package for hosts, and framejit-python.
include(cmake/embedding.cmake)
include(cmake/licenses.cmake)

if(FRAMEJIT_SANITIZE)
  # Unoptimised, a third of the time goes into reading these.
  set(headers algorithm array functional map memory numeric optional ranges set span stdexcept
              string unordered_map unordered_set variant vector)
  list(TRANSFORM headers REPLACE ".+" "$<$<COMPILE_LANGUAGE:CXX>:<\\0$<ANGLE-R>>")
  foreach(target _C framejit_autodiff framejit_graphs framejit_ir)
    target_precompile_headers(${target} PRIVATE ${headers})
  endforeach()
endif()

if(FRAMEJIT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests/cpp)
  add_subdirectory(tests/cuda)
endif()
