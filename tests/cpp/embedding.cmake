if(NOT TARGET framejit_host)
  return()
endif()

add_executable(embedding_tests embedding_test.cpp)
target_link_libraries(embedding_tests PRIVATE framejit_host torch_cpu GTest::gtest_main
                                              ${TORCH_ROOT}/lib/libtorch_python.so)
target_compile_definitions(embedding_tests PRIVATE PYTHON_EXECUTABLE="${Python_EXECUTABLE}")
set_target_properties(embedding_tests PROPERTIES ENABLE_EXPORTS ON)
add_dependencies(embedding_tests _C)
# One process for all of them, since torch can be imported only once.
add_test(NAME embedding_tests COMMAND embedding_tests)

add_test(NAME installed_package
         COMMAND ${Python_EXECUTABLE} -m pytest ${PROJECT_SOURCE_DIR}/tests/installed/test_embedding.py
                 --build-dir ${PROJECT_BINARY_DIR})

# Only so that the linter knows how to read it: tests/installed builds it as a project of its own.
add_library(example_host OBJECT EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/host/host.cpp)
target_link_libraries(example_host PRIVATE framejit_host torch_cpu)
target_compile_definitions(example_host PRIVATE PYTHON_EXECUTABLE="")
