#!/usr/bin/env bash
# Installs those of the named Debian packages that are missing.
set -euo pipefail

if ! command -v dpkg-query >/dev/null; then
  echo "This is not a Debian system, so the equivalents of these must be installed: $*" >&2
  exit 0
fi

missing=()
for package in "$@"; do
  status=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null || true)
  grep -qx installed <<<"$status" || missing+=("$package")
done
((${#missing[@]})) || exit 0

apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes)
((EUID == 0)) || apt=(sudo "${apt[@]}")

echo "Installing ${missing[*]}"
if ! { "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "${missing[@]}"; }; then
  cat >&2 <<EOF
error: could not install the packages that framejit needs. As root, run:
  apt-get update && apt-get install ${missing[*]}
If apt does not know the LLVM 22 packages, add the LLVM project's apt repository first.
EOF
  exit 1
fi
