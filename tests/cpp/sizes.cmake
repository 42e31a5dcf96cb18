add_executable(size_tests size_property_test.cpp size_test.cpp)
target_link_libraries(size_tests PRIVATE framejit_sizes GTest::gmock_main)
gtest_discover_tests(size_tests)
