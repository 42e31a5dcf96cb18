add_executable(graph_ir_tests graph_text_test.cpp schedule_test.cpp)
target_link_libraries(graph_ir_tests PRIVATE framejit_ir GTest::gtest_main)
gtest_discover_tests(graph_ir_tests)

add_executable(graph_runtime_tests compiled_graph_test.cpp jit_test.cpp object_cache_test.cpp
                                   varying_sizes_test.cpp)
target_link_libraries(graph_runtime_tests PRIVATE framejit_graphs GTest::gtest_main)
# One process for all of them: loading torch takes longer than any test.
add_test(NAME graph_runtime_tests COMMAND graph_runtime_tests)
set_tests_properties(graph_runtime_tests PROPERTIES ENVIRONMENT
                     FRAMEJIT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
