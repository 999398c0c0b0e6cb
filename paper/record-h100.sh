#!/usr/bin/env bash
# Repeats everything under paper/runs/h100* on an idle GPU, in about six minutes:
#   paper/record-h100.sh NEW_FOLDER [checks|peers|grid|extended|layouts|qwen]...
# Needs this package's `dev` extra, compute-sanitizer, and for the peers causal-conv1d and fla-core.
set -euo pipefail

out=$(realpath -m "${1:?Give a new folder for the records.}")
shift
python=${PYTHON:-python}
sizes=(--workload note --workload "batch=1024,dim=8192")
cd "$(dirname "$0")/.."

# Only the raw record is kept; `ablate report` rebuilds the rest.
run() {
    local folder=$out/$1
    shift
    "$python" -m study run --target cuda --out "$folder" "$@"
    rm -r "$folder"/{figures,tables,report.html,attribution.json}
}

record_grid() { run h100 "${sizes[@]}"; }

record_extended() {
    run h100-extended "${sizes[@]}" --blocks 5 --on cat,align \
        --toggles narrow,late_store,in_order,pdl,handoff,prefetch
}

record_layouts() {
    run h100-layouts "${sizes[@]}" --blocks 5 --on cat,align,narrow,in_order \
        --toggles late_store,token_major,weights_t
}

record_qwen() {
    run h100-qwen --blocks 5 --workload=qwen3-next-tp1-b{1,8,32,256} --workload=qwen3-next-tp4-b{1,256}
}

record_peers() {
    "$python" -m study peers --out "$out/h100-peers"
    "$python" -m paper.host_time | tee "$out/h100-peers/host-time.json"
}

check() {
    echo "\$ ${*/#"$python"/python}" >>"$out/h100-peers/checks.txt"
    "$@" 2>&1 | tee /dev/stderr | grep -E '^[0-9]+ (passed|failed)| SUMMARY: ' >>"$out/h100-peers/checks.txt"
}

record_checks() {
    mkdir -p "$out/h100-peers"
    local pytest=("$python" -m pytest -q --tb=short) conv1d=tests/variants/conv1d
    check "${pytest[@]}" tests/study/cuda tests/study/peers $conv1d/test_on_gpu.py
    check "${pytest[@]}" -p no:benchmark -n 6 $conv1d --ignore $conv1d/test_on_gpu.py -k "not ascend"
    # Without torch's cache each tensor is its own allocation, so an overrun shows. The sanitizer holds on to
    # freed memory, so the tests of 32-bit offsets, which take gigabytes each, run on the default cell alone.
    for tool in memcheck racecheck; do
        check env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $tool --error-exitcode 1 \
            "${pytest[@]}" $conv1d/test_faults.py -k "not ascend and (default or not 32_bits)"
    done
}

for part in ${@:-checks peers grid extended layouts qwen}; do
    "record_$part"
done
