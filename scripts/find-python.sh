#!/usr/bin/env bash
# Prints the path of a CPython that framejit can be built for, fetching one if it has to.
# The argument is a version, such as 3.13, or a release, such as 3.12.3. $PYTHON overrides it.
set -euo pipefail

release=${1:?name a version of CPython}
version=$(cut -d . -f 1,2 <<<"$release")
fetched=${FRAMEJIT_DEV_CACHE:?run this through make}/python-$release

# Prints the interpreter behind a command, which may be a shim or belong to a virtual environment.
resolve() {
  "$1" - "${2:-$release}" 2>/dev/null <<'EOF'
import ensurepip, os, platform, sys, sysconfig
assert sys.implementation.name == "cpython"
assert sys.argv[1] in (sysconfig.get_python_version(), platform.python_version())
assert not sysconfig.get_config_var("Py_GIL_DISABLED")
assert os.path.exists(os.path.join(sysconfig.get_path("include"), "Python.h"))
print(os.path.realpath(sys._base_executable))
EOF
}

if [[ -n ${PYTHON:-} ]]; then
  resolve "$PYTHON" "$version" && exit
  echo "error: PYTHON=$PYTHON is not a CPython $version with the GIL, headers and the venv module" >&2
  exit 1
fi

resolve "python$version" && exit

# conda-forge builds with PGO and pyenv does not, which would flatter us in benchmarks.
resolve "$fetched/bin/python" && exit
if command -v micromamba >/dev/null; then
  echo "Fetching CPython $release from conda-forge" >&2
  micromamba create --quiet --yes --prefix "$fetched" --override-channels --channel conda-forge \
    "python=$release" "python_abi=*=*_cp${version/./}" >&2 && resolve "$fetched/bin/python" && exit
fi

if command -v pyenv >/dev/null; then
  for candidate in "$(pyenv root)/versions/$version".*/bin/python; do
    resolve "$candidate" && exit
  done
fi

cat >&2 <<EOF
error: framejit needs CPython $release, with its headers and the venv module. Do one of these:
  - install your system's python$version-dev and python$version-venv packages;
  - install micromamba, and make will fetch an interpreter with it;
  - run \`pyenv install $release\`;
  - name an interpreter: \`make PYTHON=/path/to/python$version\`.
EOF
exit 1
