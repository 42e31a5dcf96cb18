#!/bin/sh
# Usage: operator_suite.sh PYTHON [OPTIONS], where --help lists the options.
set -eu
here=$(dirname "$0")
python=$1
shift

# New memory holds one byte throughout. So `empty` can be compared, and a result that was never
# written cannot be right by chance. malloc's per-thread cache would skip the filling.
export GLIBC_TUNABLES=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0
export PYTHONPATH="$here/../python"
exec "$python" "$here/operator_suite.py" "$@"
