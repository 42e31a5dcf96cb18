# A project of its own, which uses an installed framejit. See docs/embedding.md.
cmake_minimum_required(VERSION 3.25)
project(host LANGUAGES CXX)

find_package(framejit 0.1 REQUIRED)

add_executable(host host.cpp)
target_link_libraries(host PRIVATE framejit::torch)
target_compile_definitions(host PRIVATE PYTHON_EXECUTABLE="${Python_EXECUTABLE}")
