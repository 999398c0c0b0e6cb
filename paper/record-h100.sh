#!/usr/bin/env bash
# Repeats everything under paper/runs/h100* on an idle GPU, in about ten minutes:
#   paper/record-h100.sh NEW_FOLDER [tests|sanitizers|peers|grid|extended|layouts|qwen]...
# Needs this package's `dev` extra, compute-sanitizer, and for the peers causal-conv1d and fla-core.
set -euo pipefail

out=$(realpath -m "${1:?Give a new folder for the records.}")
shift
python=${PYTHON:-python}
pytest=("$python" -m pytest -q --tb=short)
conv1d=tests/variants/conv1d
sizes=(--workload note --workload "batch=1024,dim=8192")
cd "$(dirname "$0")/.."
source paper/record.sh

record_grid() { record cuda h100 "${sizes[@]}"; }

record_extended() {
    record cuda h100-extended "${sizes[@]}" --blocks 5 --on cat,align \
        --toggles narrow,late_store,in_order,pdl,handoff,prefetch
}

record_layouts() {
    record cuda h100-layouts "${sizes[@]}" --blocks 5 --on cat,align,narrow,in_order \
        --toggles late_store,token_major,weights_t
}

record_qwen() {
    record cuda h100-qwen --blocks 5 --workload=qwen3-next-tp1-b{1,8,32,256} --workload=qwen3-next-tp4-b{1,256}
}

record_peers() {
    "$python" -m study peers --out "$out/h100-peers"
    "$python" -m paper.host_time | tee "$out/h100-peers/host-time.json"
}

check() {
    mkdir -p "$out/h100-peers"
    echo "\$ ${*/#"$python"/python}" >>"$out/h100-peers/checks.txt"
    "$@" 2>&1 | tee /dev/stderr | grep -E '^[0-9]+ (passed|failed)| SUMMARY: ' >>"$out/h100-peers/checks.txt"
}

record_tests() {
    check "${pytest[@]}" tests/study/targets/cuda tests/study/peers $conv1d/test_on_gpu.py
    check "${pytest[@]}" -p no:benchmark -n 6 $conv1d --ignore $conv1d/test_on_gpu.py -k "not ascend"
}

# Without torch's cache each tensor is its own allocation, so an overrun shows. Left out: the tests that take
# gigabytes, but for the default cell, and the one that only repeats a launch thousands of times.
record_sanitizers() {
    for tool in memcheck racecheck; do
        check env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $tool --error-exitcode 1 \
            "${pytest[@]}" -p no:benchmark -n 8 $conv1d/test_faults.py \
            -k "not ascend and not overwritten and (default or not 32_bits)"
    done
}

for part in ${@:-tests sanitizers peers grid extended layouts qwen}; do
    "record_$part"
done
