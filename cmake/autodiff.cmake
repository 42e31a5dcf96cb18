# Defines framejit_autodiff (no Python, torch or LLVM), and adds its autograd nodes to _C.
add_library(
  framejit_autodiff STATIC
  ir/autodiff/arguments.cpp
  ir/autodiff/backward.cpp
  ir/autodiff/calls.cpp
  ir/autodiff/composites.cpp
  ir/autodiff/expand.cpp
  ir/autodiff/graph_writer.cpp
  ir/autodiff/layer_vjps.cpp
  ir/autodiff/movement_vjps.cpp
  ir/autodiff/plan.cpp
  ir/autodiff/pointwise_vjps.cpp
  ir/autodiff/reduction_vjps.cpp
  ir/autodiff/regions.cpp
  ir/autodiff/stages.cpp
  ir/autodiff/viewed_inputs.cpp
  ir/autodiff/vjp.cpp)
target_link_libraries(framejit_autodiff PUBLIC framejit_ir)

# Releases of torch differ on whether an element that lies on a bound of `clamp` gets a gradient.
file(STRINGS ${TORCH_ROOT}/../torchgen/packaged/autograd/derivatives.yaml clamp_excludes_bounds
     REGEX "self: where\\(self > min, grad")
if(clamp_excludes_bounds)
  set_source_files_properties(ir/autodiff/pointwise_vjps.cpp PROPERTIES COMPILE_DEFINITIONS
                              FRAMEJIT_CLAMP_EXCLUDES_BOUNDS)
endif()

set(autograd_sources runtime/autograd_graph.cpp runtime/autograd_node.cpp
                     runtime/autograd_region.cpp runtime/compiled_subgraph.cpp)
target_sources(_C PRIVATE ${autograd_sources})
allow_small_vectors(${autograd_sources})
target_link_libraries(_C PRIVATE framejit_autodiff)
