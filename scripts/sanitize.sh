#!/usr/bin/env bash
# Usage: sanitize.sh VENV JOBS [PYTEST_ARGUMENTS...]
# Runs the GoogleTest suites, and then Python's tests, under AddressSanitizer and UBSan.
set -euo pipefail
cd "$(dirname "$0")/.."

python=$PWD/$1/bin/python
jobs=$2
shift 2
build=$PWD/build-sanitize

# LLVM's libraries are not instrumented, so they never unpoison what its headers poison.
export ASAN_OPTIONS=allow_user_poisoning=0:allocator_may_return_null=1
export UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1

cmake -S . -B "$build" -G Ninja -DFRAMEJIT_BUILD_TESTS=ON -DFRAMEJIT_SANITIZE=ON \
  -DPython_EXECUTABLE="$python"
cmake --build "$build" --parallel "$jobs"
cmake --install "$build" --prefix "$build/site" >/dev/null
export PYTHONPATH=$build/site PYTHONMALLOC=malloc

ctest --test-dir "$build" --parallel "$jobs" --output-on-failure --no-tests=error \
  --exclude-regex 'installed_package|embedding_tests'

# CPython and torch free little at exit: `make soak` looks for leaks there.
ASAN_OPTIONS+=:detect_leaks=0
ctest --test-dir "$build" --output-on-failure --tests-regex embedding_tests

if (($# == 0)); then
  set -- tests/python/test_{api,autograd_behaviour,branches_and_loops,cases,dynamic_shapes}.py \
    tests/python/test_{faults,finalizers,forced_exits,hook,kernels_effects,kernels_structured}.py \
    tests/python/test_{limits,optimizers,programs,references,standard_library,threads,trace_cache}.py
fi
# The runtime has to be loaded first, and to find the C++ library's `throw` as it starts.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" \
  "$python" -P -m pytest --capture=sys -m 'not slow and not simulated' "$@"
