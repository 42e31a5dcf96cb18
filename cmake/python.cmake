find_package(Python 3 REQUIRED COMPONENTS Interpreter Development.Module)
if(NOT Python_SOABI MATCHES "^cpython-31[234]-")
  message(FATAL_ERROR "framejit needs CPython 3.12, 3.13 or 3.14 with the GIL, but "
                      "${Python_EXECUTABLE} is ${Python_SOABI}. Set Python_EXECUTABLE to one of those.")
endif()
