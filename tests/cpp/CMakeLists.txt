find_package(GTest REQUIRED)
include(GoogleTest)
include(graphs.cmake)
include(traces.cmake)
