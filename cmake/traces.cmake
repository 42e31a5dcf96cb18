# Defines framejit_trace_ir (no Python, torch or LLVM) and the extension, _C.
add_library(
  framejit_trace_ir STATIC
  guards/describe.cpp
  ir/dead_code.cpp
  ir/escape.cpp
  ir/trace_text.cpp
  ir/trace_verifier.cpp
  partition/segments.cpp
  runtime/register_plan.cpp)
target_link_libraries(framejit_trace_ir PUBLIC framejit_ir)

Python_add_library(
  _C MODULE WITH_SOABI
  codegen/glue.cpp
  guards/class_guard.cpp
  guards/function_modes.cpp
  guards/dict_check.cpp
  guards/objects.cpp
  guards/query_check.cpp
  guards/sizes.cpp
  guards/tensor_check.cpp
  guards/tensor_memory.cpp
  guards/tensors.cpp
  runtime/callables.cpp
  runtime/changes.cpp
  runtime/graph_step.cpp
  runtime/guard_merging.cpp
  runtime/host_steps.cpp
  runtime/journey.cpp
  runtime/log.cpp
  runtime/lowering.cpp
  runtime/module.cpp
  runtime/program.cpp
  runtime/report.cpp
  runtime/trace_limits.cpp
  runtime/trace_table.cpp
  runtime/trace_cache.cpp
  tracer/arguments.cpp
  tracer/attributes.cpp
  tracer/builder.cpp
  tracer/builder_guards.cpp
  tracer/builder_sizes.cpp
  tracer/builtins.cpp
  tracer/calls.cpp
  tracer/construction.cpp
  tracer/cpython/bytecode.cpp
  tracer/cpython/daemon_threads.cpp
  tracer/cpython/frames.cpp
  tracer/cpython/internals.c
  tracer/cpython/objects.c
  tracer/cpython/opcodes.cpp
  tracer/cpython/tables.cpp
  tracer/descriptors.cpp
  tracer/dicts.cpp
  tracer/dispatch_observer.cpp
  tracer/evaluate_containers.cpp
  tracer/evaluate_exceptions.cpp
  tracer/evaluate_variables.cpp
  tracer/evaluator.cpp
  tracer/exceptions.cpp
  tracer/finalizers.cpp
  tracer/folding.cpp
  tracer/foreach_calls.cpp
  tracer/frame_stack.cpp
  tracer/function_modes.cpp
  tracer/generators.cpp
  tracer/heap.cpp
  tracer/heap_tables.cpp
  tracer/history.cpp
  tracer/inlining.cpp
  tracer/iterators.cpp
  tracer/itertools.cpp
  tracer/known.cpp
  tracer/loops.cpp
  tracer/natives.cpp
  tracer/operator_capture.cpp
  tracer/operator_traits.cpp
  tracer/operators.cpp
  tracer/queues.cpp
  tracer/recording.cpp
  tracer/residual.cpp
  tracer/rules.cpp
  tracer/sequences.cpp
  tracer/size_models.cpp
  tracer/symbolic_calls.cpp
  tracer/tensor_memory.cpp
  tracer/tensor_types.cpp
  tracer/thread_state.cpp
  tracer/varying_arguments.cpp
  tracer/wrappers.cpp
  tracer/tensor_calls.cpp)
allow_small_vectors(guards/sizes.cpp guards/tensor_check.cpp runtime/graph_step.cpp
                    runtime/program.cpp)
target_link_libraries(_C PRIVATE framejit_trace_ir framejit_graphs framejit_shapes
                                 ${TORCH_ROOT}/lib/libtorch_python.so)
# LLVM's symbols must stay hidden: another copy in the process would clash with them.
target_link_options(_C PRIVATE -Wl,--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
# For daemon_threads.cpp.
target_link_options(_C PRIVATE -Wl,--wrap=__gxx_personality_v0)

if(NOT SKBUILD AND NOT FRAMEJIT_SANITIZE)
  set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY
                                      ${PROJECT_SOURCE_DIR}/python/framejit)
endif()
# Importing framejit checks this file before it loads the extension.
set(torch_stamp $<TARGET_FILE_DIR:_C>/_C.${Python_SOABI}.torch)
add_custom_command(TARGET _C POST_BUILD COMMAND ${CMAKE_COMMAND} -E echo ${TORCH_VERSION} > ${torch_stamp})
install(TARGETS _C DESTINATION framejit)
install(FILES ${torch_stamp} DESTINATION framejit)
