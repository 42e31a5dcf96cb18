#!/usr/bin/env bash
# Builds SplineConv's C++ extensions for .venv's torch, and prints the folder to put on PYTHONPATH.
set -euo pipefail
cd "$(dirname "$0")/../.."

cache=${FRAMEJIT_DEV_CACHE:?run this through make}
exec 9>"$cache/spline-lock"
flock 9

pins=scripts/spline/requirements.txt
built_for=$(realpath .venv/bin/python && grep '^torch==' requirements.txt && cat $pins)
overlay=$cache/spline-packages-$(sha256sum <<<"$built_for" | cut -c 1-12)

if [[ ! -d $overlay ]]; then
  echo "Building torch-cluster and torch-spline-conv in $overlay" >&2
  scratch=$(mktemp --directory --tmpdir="$cache" spline-build-XXXXXX)
  trap 'rm -rf "$scratch"' EXIT

  # Parsing torch's headers takes most of the time of each source file, so do it once. GCC uses the
  # result only if it was made with the macros that the packages' builds define.
  flags=(-std=c++20 -O2 -fPIC -fopenmp -pthread -DNDEBUG -DAT_PARALLEL_OPENMP
    -DTORCH_API_INCLUDE_EXTENSION_H)
  mapfile -t includes < <(.venv/bin/python -c '
import sysconfig, torch.utils.cpp_extension as extension
for path in (*extension.include_paths(), sysconfig.get_path("include")): print(f"-I{path}")')
  printf '#include <torch/%s.h>\n' extension script >"$scratch/torch_headers.h"
  g++ "${flags[@]}" "${includes[@]}" -x c++-header "$scratch/torch_headers.h"

  CXX=g++ CXXFLAGS="${flags[*]} -include $scratch/torch_headers.h" FORCE_ONLY_CPU=1 MAX_JOBS=1 \
    .venv/bin/pip install --quiet --no-cache-dir --no-deps --no-build-isolation \
    --target "$scratch/packages" --requirement $pins >&2
  mv "$scratch/packages" "$overlay"
fi
echo "$overlay"
