# Adds the process-wide hook to _C.
target_sources(
  _C
  PRIVATE runtime/hook/candidates.cpp
          runtime/hook/chain.cpp
          runtime/hook/code_records.cpp
          runtime/hook/evaluator.cpp
          runtime/hook/functions.cpp
          runtime/hook/root.cpp
          tracer/cpython/hook.c)
