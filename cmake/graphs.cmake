# Defines framejit_ir (no Python, torch or LLVM) and framejit_graphs.
add_library(
  framejit_ir STATIC
  codegen/cuda/gpu_layout.cpp
  codegen/cuda/gpu_plan.cpp
  codegen/cuda/gpu_stage.cpp
  codegen/cuda/row_flow.cpp
  ir/call_arguments.cpp
  ir/convolution_layout.cpp
  ir/decompose.cpp
  ir/expr.cpp
  ir/graph_probes.cpp
  ir/graph_sizes.cpp
  ir/graph_text.cpp
  ir/graph_values.cpp
  ir/graph_verifier.cpp
  ir/layout.cpp
  ir/lexer.cpp
  ir/premises.cpp
  ir/rules/activations.cpp
  ir/rules/arithmetic.cpp
  ir/rules/attention.cpp
  ir/rules/convolution.cpp
  ir/rules/gradients.cpp
  ir/rules/indexing.cpp
  ir/rules/layers.cpp
  ir/rules/movement.cpp
  ir/rules/products.cpp
  ir/rules/recurrent.cpp
  ir/rules/rule_call.cpp
  ir/rules/reductions.cpp
  ir/rules/rules.cpp
  ir/size_parser.cpp
  ir/subgraph.cpp
  partition/arena.cpp
  partition/batch.cpp
  partition/fuse.cpp
  partition/fusion_group.cpp
  partition/kernel_plan.cpp
  partition/loop_nest.cpp
  partition/loop_order.cpp
  partition/nest_builder.cpp
  partition/outline.cpp
  partition/placement.cpp
  partition/plan_symbols.cpp
  partition/schedule.cpp)
target_link_libraries(framejit_ir PUBLIC framejit_sizes)

add_library(
  framejit_graphs STATIC
  codegen/cpu_frame.cpp
  codegen/cpu_kernel.cpp
  codegen/cpu_pass.cpp
  codegen/cpu_plan.cpp
  codegen/cpu_tasks.cpp
  codegen/cpu_totals.cpp
  codegen/cpu_vectors.cpp
  codegen/cuda/gpu_elements.cpp
  codegen/cuda/gpu_kernel.cpp
  codegen/cuda/gpu_math.cpp
  codegen/cuda/gpu_memory.cpp
  codegen/cuda/gpu_parameters.cpp
  codegen/cuda/gpu_threads.cpp
  codegen/cuda/ptx.cpp
  codegen/element_emitter.cpp
  codegen/element_math.cpp
  codegen/jit.cpp
  codegen/kernel_cache.cpp
  codegen/llvm_errors.cpp
  codegen/object_cache.cpp
  codegen/size_emitter.cpp
  runtime/boxed_call.cpp
  runtime/compiled_graph.cpp
  runtime/cpu_device.cpp
  runtime/cuda/call_table.cpp
  runtime/cuda/device_scope.cpp
  runtime/cuda/driver.cpp
  runtime/cuda/gpu.cpp
  runtime/cuda/kernel_variants.cpp
  runtime/cuda/launch.cpp
  runtime/cuda/launch_graph.cpp
  runtime/cuda/simulation.cpp
  runtime/fused_graph.cpp
  runtime/graph_program.cpp
  runtime/graph_variants.cpp
  runtime/preconditions.cpp
  runtime/profiling.cpp
  runtime/replayed_graph.cpp
  runtime/routines/launch.cpp
  runtime/run_sizes.cpp
  runtime/tensor_layout.cpp
  runtime/verify/comparison.cpp
  runtime/verify/trial.cpp
  runtime/verify/verified_graph.cpp
  runtime/workspace.cpp)
target_link_libraries(framejit_graphs PUBLIC framejit_ir llvm torch_cpu ${CMAKE_DL_LIBS})
allow_small_vectors(runtime/cpu_device.cpp runtime/cuda/device_scope.cpp runtime/cuda/launch.cpp
                    runtime/fused_graph.cpp runtime/graph_program.cpp runtime/graph_variants.cpp
                    runtime/tensor_layout.cpp)

# The routines, once for each width of vector. They are always optimised: an inline function that
# stayed a function could be linked in its AVX-512 form for all callers.
foreach(vectors avx2 avx512f)
  add_library(framejit_${vectors} OBJECT runtime/routines/serial_attention.cpp
                                         runtime/routines/serial_product.cpp)
  target_compile_options(framejit_${vectors} PRIVATE -O2 -m${vectors} -mfma -ffp-contract=fast)
  target_sources(framejit_graphs PRIVATE $<TARGET_OBJECTS:framejit_${vectors}>)
endforeach()
