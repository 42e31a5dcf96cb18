#!/usr/bin/env bash
# Builds the GPU machine's wheel into dist/, checks it, and rehearses run.sh with it on the CPU.
set -euo pipefail
cd "$(dirname "$0")/../.."

venv=$(scripts/gpu/create-venv.sh)
build=$FRAMEJIT_DEV_CACHE/gpu-build-$(sha256sum <<<"$venv $(pwd -P)" | cut -c 1-12)
export PATH=$venv/bin:$PATH

rm -f dist/framejit-*.whl # so that a failed build leaves no stale wheel
pip wheel --verbose --no-index --no-deps --no-cache-dir --no-build-isolation --wheel-dir dist \
  --config-settings build-dir="$build/cmake" .
python scripts/gpu/check_wheel.py dist/framejit-*.whl

rehearse() { scripts/gpu/run.sh cpu "$build/rehearsal" "$@"; }
rehearse smoke
rehearse tests
rehearse kernels -k kernels.swiglu --compilers framejit framejit-reduce-overhead --rounds 1
echo "Ready:" dist/framejit-*.whl
