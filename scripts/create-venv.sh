#!/usr/bin/env bash
# Links .venv to an environment that has the pinned packages and imports this checkout's framejit.
#
# The packages take 6 GB, so all checkouts share one copy. Each checkout has an almost empty
# environment of its own, which reaches that copy and the checkout through a .pth file.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${FRAMEJIT_DEV_CACHE:?run this through make}
mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9

digest() { sha256sum <<<"$*" | cut -c 1-12; }

python=$(scripts/find-python.sh)
# Builds depend on the interpreter and on torch. Other pins are updated in place.
shared=$cache/packages-$(digest "$python" "$(grep '^torch==' requirements.txt)")
own=$cache/checkout-$(digest "$shared" "$(pwd -P)")

if ! cmp --silent requirements.txt "$shared/requirements.txt"; then
  echo "Installing the pinned Python packages in $shared"
  "$python" -m venv "$shared"
  "$shared/bin/pip" install --quiet --no-cache-dir --requirement requirements.txt
  cp requirements.txt "$shared/requirements.txt"
fi

packages=$(cd "$shared" && echo lib/python3.*/site-packages)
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

if [[ $(readlink .venv) != "$own" ]]; then
  ln -sfnT "$own" .venv
  touch .venv/pyvenv.cfg # tells make to configure the build again
fi
