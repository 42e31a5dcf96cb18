#!/usr/bin/env bash
# Prints the path of an environment like the GPU machine's, creating it if it has to.
set -euo pipefail
cd "$(dirname "$0")/../.."

cache=${FRAMEJIT_DEV_CACHE:?run this through make}
mkdir -p "$cache"
exec 9>"$cache/gpu-lock"
flock 9

# Ubuntu 24.04's. The tracer uses CPython's internals, which a patch release may change.
python=$(scripts/find-python.sh 3.12.3)
pins=scripts/gpu/requirements.txt
venv=$cache/gpu-packages-$({ echo "$python" && grep '^torch==' $pins; } | sha256sum | cut -c 1-12)

if ! cmp --silent $pins "$venv/requirements.txt"; then
  echo "Installing the GPU machine's Python packages in $venv" >&2
  "$python" -m venv "$venv"
  "$venv/bin/pip" install --quiet --no-cache-dir --requirement $pins >&2
  cp $pins "$venv/requirements.txt"
fi
echo "$venv"
