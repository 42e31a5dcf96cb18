#!/usr/bin/env bash
# Runs one stage of the GPU checks on the wheel in dist/. Needs no network and no build tools.
set -euo pipefail

usage() {
  cat >&2 <<EOF
usage: $0 cuda|cpu FOLDER STAGE [ARGUMENT...]

  smoke                                 a few fused kernels
  tests                                 the differential tests
  memcheck, racecheck                   some of them under compute-sanitizer
  kernels, overhead, training, dynamic  these groups of benchmarks
  vision, text, llama, gnn              the models group, in parts

A stage writes STAGE.log, and STAGE.xml or STAGE.json, in FOLDER. ARGUMENTs are added to pytest's,
and replace the benchmark runner's.
EOF
  exit 2
}

fail() {
  echo "error: $*" >&2
  exit 1
}

(($# >= 3)) && [[ $1 == cuda || $1 == cpu ]] || usage
device=$1 folder=$(realpath --canonicalize-missing "$2") stage=$3
shift 3
cd "$(dirname "$0")/../.."

limit_seconds=540
pytest=(python3 -m pytest tests/python --device "$device" -p no:cacheprovider -rfEs
  --junit-xml "$folder/$stage.xml")
# The CPU runs some tests of its own kernels in place of the GPU's, which it only collects.
stand_ins=(-m "not simulated" -k test_kernels_programs)
benchmarks=(python3 -m benchmarks --device "$device" --bandwidth --rounds 15 --timeout 240
  --json "$folder/$stage.json")
# To save time, only the overhead group also runs the modes with CUDA graphs.
default_modes=(--compilers inductor framejit)

case $stage in
smoke) command=(python3 scripts/gpu/smoke.py "$device") ;;
tests)
  export OMP_NUM_THREADS=2
  command=("${pytest[@]}" -p xdist --numprocesses auto --maxprocesses 8)
  [[ $device == cuda ]] && command+=(-m gpu) || command+=("${stand_ins[@]}")
  ;;
memcheck | racecheck)
  # With the caching allocator, an access past the end of a tensor lands in a valid block.
  export PYTORCH_NO_CUDA_MEMORY_CACHING=1
  sanitizer=(compute-sanitizer --tool "$stage" --error-exitcode 1 --launch-timeout 0)
  # torch makes API calls that it expects to fail, and its own kernels are slow to check for races.
  [[ $stage == memcheck ]] && sanitizer+=(--padding 256 --report-api-errors no)
  [[ $stage == racecheck ]] && sanitizer+=(--kernel-name-exclude kernel_substring=_ZN)
  command=("${sanitizer[@]}" "${pytest[@]}" -m sanitizer)
  [[ $device == cpu ]] && command=("${pytest[@]}" "${stand_ins[@]}")
  ;;
overhead) choice=(-k overhead.) ;;
vision) choice=(-k simple_cnn -k models.resnet -k mobilenet -k vit_ "${default_modes[@]}") ;;
text) choice=(-k models.bert -k gpt2 -k models.rnn "${default_modes[@]}") ;;
llama) choice=(-k models.llama "${default_modes[@]}") ;;
gnn) choice=(-k models.gcn -k models.gat "${default_modes[@]}") ;;
kernels | training | dynamic) choice=(-k "$stage." "${default_modes[@]}") ;;
*) usage ;;
esac
if [[ -v choice ]]; then
  command=("${benchmarks[@]}")
  (($#)) || set -- "${choice[@]}"
fi

wheels=(dist/framejit-*.whl)
[[ -f ${wheels[0]} ]] || fail "dist/ has no wheel: run \`make gpu-wheel\` and bring dist/ along"
site=$(mktemp --directory)
trap 'rm -rf "$site"' EXIT
python3 -m pip install --quiet --no-index --no-deps --no-cache-dir --root-user-action ignore \
  --target "$site" "${wheels[@]}"
export PYTHONPATH=$site${PYTHONPATH:+:$PYTHONPATH}
export PYTHONUNBUFFERED=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

python3 - "$device" "$site" <<'EOF'
import sys, torch, framejit
device, site = sys.argv[1:]
if not framejit.__file__.startswith(site):
    sys.exit(f"error: {framejit.__file__} hides the wheel")
if device == "cuda" and not torch.cuda.is_available():
    sys.exit(f"error: torch {torch.__version__} finds no GPU. To rehearse without one, ask for cpu")
EOF

mkdir -p "$folder"
rm -f "$folder/$stage".{xml,json}
status=0
# Interrupted, pytest and the benchmark runner still report what they finished.
timeout --signal INT --kill-after 20 $((limit_seconds - SECONDS)) "${command[@]}" "$@" 2>&1 |
  tee "$folder/$stage.log" || status=$?
((status != 124)) || fail "$stage was stopped after $limit_seconds s; its results are partial"
((status == 0)) || fail "$stage failed with status $status; see $folder/$stage.log"
echo "$stage passed on $device in $SECONDS s"
