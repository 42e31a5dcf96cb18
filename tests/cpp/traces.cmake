add_executable(trace_ir_tests parser_fuzz_test.cpp segments_test.cpp trace_passes_test.cpp
                              trace_text_test.cpp)
target_link_libraries(trace_ir_tests PRIVATE framejit_trace_ir GTest::gmock_main)
gtest_discover_tests(trace_ir_tests)
