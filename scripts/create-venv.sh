#!/usr/bin/env bash
# Usage: create-venv.sh VERSION LINK
# Links LINK to an environment of that CPython version, which has the pinned packages and imports
# this checkout's framejit.
#
# The packages take 6 GB, so all checkouts share one copy. Each checkout has an almost empty
# environment of its own, which reaches that copy and the checkout through a .pth file.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${FRAMEJIT_DEV_CACHE:?run this through make}
version=$1
link=$2
packages=lib/python$version/site-packages
mkdir -p "$cache"
exec 9>"$cache/lock-$version"
flock 9

digest() { sha256sum <<<"$*" | cut -c 1-12; }

# Prints the site-packages of another interpreter that has the same pins, if there is one.
find_twin() {
  for twin in "$cache"/packages-*; do
    if cmp --silent requirements.txt "$twin/requirements.txt"; then
      echo "$twin"/lib/python3.*/site-packages
      return
    fi
  done
}

python=$(scripts/find-python.sh "$version")
# Builds depend on the interpreter and on torch. Other pins are updated in place.
shared=$cache/packages-$(digest "$python" "$(grep '^torch==' requirements.txt)")
own=$cache/checkout-$(digest "$shared" "$(pwd -P)")

if ! cmp --silent requirements.txt "$shared/requirements.txt"; then
  echo "Installing the pinned Python packages in $shared"
  twin=$(find_twin)
  "$python" -m venv "$shared"
  # NVIDIA's libraries are half of the size, and the same for every interpreter.
  if [[ -n $twin && ! -d $shared/$packages/nvidia ]]; then
    cp --archive --link "$twin"/nvidia* "$shared/$packages"
  fi
  "$shared/bin/pip" install --quiet --no-cache-dir --requirement requirements.txt
  # With one path to torch's headers, ccache compiles the code that knows no Python only once.
  headers=$shared/$packages/torch/include
  if [[ -n $twin && ! -L $headers ]] && diff -rq "$twin/torch/include" "$headers" >/dev/null; then
    rm -r "$headers"
    ln -s "$twin/torch/include" "$headers"
  fi
  cp requirements.txt "$shared/requirements.txt"
fi

if [[ ! -f $own/$packages/framejit-checkout.pth ]]; then
  "$python" -m venv --clear --without-pip --prompt framejit "$own"
  # The shared environment's own scripts would start its interpreter, which has no framejit.
  for tool in pip pytest mypy; do
    printf '#!/bin/sh\nexec "%s/bin/python" -P -m %s "$@"\n' "$own" "$tool" >"$own/bin/$tool"
    chmod +x "$own/bin/$tool"
  done
  ln -s "$shared/bin/ruff" "$own/bin/ruff"
fi
printf '%s\n' "$(pwd -P)/python" "$shared/$packages" "$(pwd -P)/scripts/site" \
  'import geometric_shim' >"$own/$packages/framejit-checkout.pth"

# A copy left by `pip install .` would hide what make is about to build.
if [[ -d $own/$packages/framejit ]]; then
  "$own/bin/pip" uninstall --yes framejit
fi

if [[ $(readlink "$link") != "$own" ]]; then
  ln -sfnT "$own" "$link"
  touch "$link"/pyvenv.cfg # tells make to configure the build again
fi
