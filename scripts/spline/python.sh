#!/usr/bin/env bash
# Runs .venv's Python with the packages of requirements.txt, beside this file, laid over its own.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)

export FRAMEJIT_DEV_CACHE=${FRAMEJIT_DEV_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/framejit-build}
overlay=$("$here/create-overlay.sh")
PYTHONPATH=$overlay${PYTHONPATH:+:$PYTHONPATH} exec "$here/../../.venv/bin/python" "$@"
