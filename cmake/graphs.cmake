# Defines framejit_ir (no Python, torch or LLVM) and framejit_graphs.
add_library(
  framejit_ir STATIC
  ir/graph_text.cpp
  ir/graph_values.cpp
  ir/graph_verifier.cpp
  ir/layout.cpp
  ir/lexer.cpp)

add_library(
  framejit_graphs STATIC
  codegen/jit.cpp
  runtime/boxed_call.cpp
  runtime/compiled_graph.cpp
  runtime/replayed_graph.cpp)
target_link_libraries(framejit_graphs PUBLIC framejit_ir llvm torch_cpu)
