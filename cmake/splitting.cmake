# Defines framejit_splitting (no Python, torch or LLVM), and adds its users to _C.
add_library(framejit_splitting STATIC partition/dependencies.cpp partition/graph_pieces.cpp
                                      partition/splitters.cpp)
target_link_libraries(framejit_splitting PUBLIC framejit_autodiff)

target_sources(_C PRIVATE runtime/piecewise_graph.cpp runtime/splitter_binding.cpp)
target_link_libraries(_C PRIVATE framejit_splitting)
