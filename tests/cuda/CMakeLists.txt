find_package(GTest REQUIRED)

add_library(driver_double SHARED device_memory.cpp driver_double.cpp grid_simulator.cpp
                                 ptx_operations.cpp ptx_program.cpp)
target_include_directories(driver_double SYSTEM PRIVATE ${torch_include})
target_link_libraries(driver_double PRIVATE ${TORCH_ROOT}/lib/libc10.so)
# Each instruction is a loop over a warp, and must round exactly as it is written.
target_compile_options(driver_double PRIVATE -march=haswell -ftree-vectorize -ffp-contract=off
                                             -fno-math-errno -fno-trapping-math)

# The launch tests find the double where they would find the driver.
file(CREATE_LINK libdriver_double.so ${CMAKE_CURRENT_BINARY_DIR}/libcuda.so.1 SYMBOLIC)
add_executable(cuda_launch_tests launch_test.cpp torch_cuda_double.cpp)
target_link_libraries(cuda_launch_tests PRIVATE framejit_graphs driver_double GTest::gmock_main)
target_link_options(cuda_launch_tests PRIVATE -Wl,--disable-new-dtags)
add_test(NAME cuda_launch_tests COMMAND cuda_launch_tests)
