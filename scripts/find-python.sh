#!/usr/bin/env bash
# Prints the path of a CPython that framejit can be built for, fetching one if it has to.
set -euo pipefail

version=3.12
fetched=${FRAMEJIT_DEV_CACHE:?run this through make}/python-$version

# Prints the interpreter behind a command, which may be a shim or belong to a virtual environment.
resolve() {
  "$1" - "$version" 2>/dev/null <<'EOF'
import ensurepip, os, sys, sysconfig
assert sys.implementation.name == "cpython" and sysconfig.get_python_version() == sys.argv[1]
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
print(os.path.realpath(sys._base_executable))
EOF
}

if [[ -n ${PYTHON:-} ]]; then
  resolve "$PYTHON" && exit
  echo "error: PYTHON=$PYTHON is not a CPython $version with headers and the venv module" >&2
  exit 1
fi

resolve "python$version" && exit

# conda-forge builds with PGO and pyenv does not, which would flatter us in benchmarks.
resolve "$fetched/bin/python" && exit
if command -v micromamba >/dev/null; then
  echo "Fetching CPython $version from conda-forge" >&2
  micromamba create --quiet --yes --prefix "$fetched" --override-channels --channel conda-forge \
    "python=$version" >&2 && resolve "$fetched/bin/python" && exit
fi

if command -v pyenv >/dev/null; then
  for candidate in "$(pyenv root)/versions/$version".*/bin/python; do
    resolve "$candidate" && exit
  done
fi

cat >&2 <<EOF
error: framejit needs CPython $version, with its headers and the venv module. Do one of these:
  - install your system's python$version-dev and python$version-venv packages;
  - install micromamba, and make will fetch an interpreter with it;
  - run \`pyenv install $version\`;
  - name an interpreter: \`make PYTHON=/path/to/python$version\`.
EOF
exit 1
