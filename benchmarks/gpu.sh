#!/usr/bin/env bash
usage="Builds the kernels, then runs every test and benchmark that needs a GPU. It needs no network.

usage: benchmarks/gpu.sh [--rehearse] [STAGE...]
       benchmarks/gpu.sh --pack PYTHON_VERSION

Stages, all by default: tests sanitizer operators frames networks compiled
Results go to \$OUT, or else build/gpu-results. One failed step stops no other, but the status is then 1.
If \$UNHAZE_KERNELS names a build, that is used. \$AUTHORS is the file that \`benchmarks.networks --authors\` takes.

--rehearse  takes the same steps on the CPU at tiny sizes, and only collects the tests; its times mean nothing
--pack      downloads, to .wheels/, what a PyTorch machine without a network tends to lack; runs install them"

set -euo pipefail
out=$(realpath -m "${OUT:-$(dirname "$0")/../build/gpu-results}")
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
all_stages=(tests sanitizer operators frames networks compiled) options=()

pack() {
  local download=("$python" -m pip download --quiet --dest .wheels --only-binary :all: --python-version "$1"
    --platform "manylinux_2_28_$(uname -m)" --platform "manylinux2014_$(uname -m)")
  rm -rf .wheels
  "${download[@]}" "$(grep -oP '"\Kav>=[^"]*' pyproject.toml)" platformdirs pydantic ruamel.yaml
  "${download[@]}" --no-deps onnx-graphsurgeon pytest-xdist execnet
  du -sh .wheels
}

# step NAME COMMAND...
step() {
  local verdict=ok start=$SECONDS
  echo "=== $1" | tee -a "$out/log.txt"
  "${@:2}" 2>&1 | tee -a "$out/log.txt" || verdict=FAILED
  printf '%-7s %4d s  %s\n' $verdict $((SECONDS - start)) "$1" >>"$out/summary.txt"
  [[ $verdict == ok ]]
}

# into FILE COMMAND...: keeps the command's standard output.
into() { "${@:2}" >"$1"; }

prepare() {
  if [[ -d .wheels && -z $rehearse ]]; then
    "$python" -m pip install --quiet --no-index --no-deps --upgrade --target build/site .wheels/*.whl || return
  fi
  # Without a GPU its tests would skip, and so pass.
  if [[ -z $rehearse ]] && ! "$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())'; then
    echo "PyTorch finds no GPU; install its CUDA build, or use --rehearse"
    return 1
  fi
  [[ -z ${UNHAZE_KERNELS:-} ]] || return 0
  cmake -B "$folder" "$option" && cmake --build "$folder" -j "$(nproc)" -t unhaze_kernels
}

stage_tests() { step tests "${pytest[@]}" || true; }

stage_sanitizer() {
  for tool in memcheck racecheck synccheck; do
    # PyTorch's allocator would hide the ends of tensors, but CUDA graphs and the compiler cannot do without it.
    # Large cases and whole networks would take too long under it.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 step "compute-sanitizer $tool" ${rehearse:+echo} \
      compute-sanitizer --tool $tool --target-processes all --kernel-name kns=unhaze --report-api-errors no --error-exitcode 1 \
      "${pytest[@]}" -k "not (graph or compile or opcheck or engine or backend or real_sizes or shipped or whole_network)" || true
  done
}

# benchmark MODULE PART...
benchmark() {
  for part in "${@:2}"; do
    step "$1 $part" "$python" -m "benchmarks.$1" "$part" --json "$parts/$1-$part.json" "${options[@]}" || true
  done
}

stage_operators() { benchmark operators bandwidth apply scan; }

stage_frames() {
  benchmark frames resident dehazer
  step "unhaze bench" into "$parts/bench.json" "$python" -m unhaze bench --json || true
}

stage_networks() {
  local options=(${AUTHORS:+--authors "$AUTHORS"})
  benchmark networks authors profile
}

stage_compiled() {
  benchmark operators compiled-scan
  benchmark networks compiled
}

# One file holds every part, under its name.
collect() {
  "$python" - "$parts" >"$out/results.json" <<'PYTHON'
import json, pathlib, sys
files = [file for file in sorted(pathlib.Path(sys.argv[1]).iterdir()) if file.stat().st_size]
print(json.dumps({"version": 1} | {file.stem: json.loads(file.read_text()) for file in files}, indent=2))
PYTHON
}

rehearse='' folder=$PWD/build/gpu option=-DUNHAZE_CUDA=ON
case ${1:-} in
  -h | --help) echo "$usage"; exit ;;
  --pack) pack "${2:?give the Python version of the other machine, such as 3.12}"; exit ;;
  --rehearse) rehearse=yes folder=$PWD/build/host option=-DUNHAZE_HOST=ON; shift ;;
esac
(($#)) || set -- "${all_stages[@]}"
for stage; do
  [[ " ${all_stages[*]} " == *" $stage "* ]] || { echo "$stage: no such stage; use ${all_stages[*]}" >&2; exit 2; }
done

export PYTHONPATH=$PWD:$PWD/build/site${PYTHONPATH:+:$PYTHONPATH} PYTHONUNBUFFERED=1 PATH=$PATH:/usr/local/cuda/bin
# Files are named one by one, since their neighbours need packages that a GPU machine may lack.
mapfile -t marked < <(grep -rl 'mark\.gpu' tests --include 'test_*.py' --exclude-dir kernels | sort)
pytest=(env OMP_NUM_THREADS=1 "$python" -m pytest -m gpu -q --tb=short --durations 5 -n auto --maxprocesses 6 --continue-on-collection-errors
  ${rehearse:+--collect-only -q} tests/kernels tests/model/test_fused.py "${marked[@]}")
parts=$(mktemp -d)
trap 'collect; rm -r "$parts"' EXIT
mkdir -p "$out"
rm -f "$out/log.txt" "$out/summary.txt"

if step build prepare; then
  export UNHAZE_KERNELS=${UNHAZE_KERNELS:-$folder}
  for stage; do
    "stage_$stage"
    collect
  done
fi
echo "=== results are in $out"
cat "$out/summary.txt"
! grep -q ^FAILED "$out/summary.txt"
