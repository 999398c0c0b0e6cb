#!/usr/bin/env bash
# Repeats paper/runs/h100* on an idle GPU, in about a quarter of an hour:
#   VLLM=FILE paper/record-h100.sh NEW_FOLDER [grid|extended|overlap|qwen|launcher|operation|diff|host|peers|sizes|checks]...
# Needs this package's `dev` extra, compute-sanitizer, causal-conv1d and fla-core. VLLM is vLLM's file
# vllm/model_executor/layers/mamba/ops/causal_conv1d.py.
set -euo pipefail

out=$(realpath -m "${1:?Give a new folder for the records.}")
shift
python=${PYTHON:-python}
vllm=$(realpath "${VLLM:?Give the causal_conv1d.py of vLLM as VLLM.}")
conv1d=tests/variants/conv1d
ends=(--workload note --workload "batch=1024,dim=8192")
cd "$(dirname "$0")/.."
mkdir -p "$out"

pack() { "$python" -m zipfile -c "$out/$1.zip" "$out/$1"/* && rm -r "${out:?}/$1"; }

# Only the raw record is kept: `ablate report` rebuilds the rest.
run() {
    "$python" -m study run --target cuda --out "$out/$1" "${@:2}"
    rm -rf "${out:?}/$1"/{figures,tables,report.html,attribution.json}
    pack "$1"
}

race() { "$python" -m study peers --source "vllm=$vllm" --timing "$2" --out "$out/$1/$2" "${@:3}"; }

record_grid() { run h100 "${ends[@]}" --blocks 5; }

record_extended() {
    run h100-extended "${ends[@]}" --blocks 3 --on cat,align --toggles narrow,late_store,in_order,branchless,evict
}

record_overlap() { "$python" -m paper.overlap "$out/h100-overlap.json" "$vllm"; }

record_qwen() { run h100-qwen --blocks 3 --workload=qwen3-next-tp1-b{1,32,256}; }

record_launcher() {
    local file=docs/examples/cross_entropy.py
    run h100-cross-entropy $file:loss --reference $file:reference --blocks 3
}

record_operation() { run h100-split-k docs/examples/product.py:thin --cache warm --timing back-to-back --blocks 3; }

# Ours was recorded on an H200.
record_diff() {
    local example=docs/examples/pull_request
    run h200-diff $example/new/bench.py:bench --since $example/old --workload rows=2048 --blocks 10
}

record_host() { "$python" -m paper.host_time | tee "$out/h100-host-time.json"; }

record_peers() {
    for timing in in-context back-to-back; do
        race h100-peers $timing --blocks 3
    done
    pack h100-peers
}

# The last workload takes away the slot indices, which fla-core never has.
record_sizes() {
    race h100-sizes in-context --blocks 2 --skip={torch.compile,"torch eager"} \
        --workload batch=1,16,64,256,1024,dim=8192,seqlen=1,2,4 --workload batch=1,dim=8192,indices=none
    pack h100-sizes
}

check() {
    { echo "\$ ${*/#"$python"/python}" && "$@" 2>&1 | tee -a /dev/stderr | grep -E '^[0-9]+ (passed|failed)| SUMMARY: '; } \
        >>"$out/h100-checks.txt"
}

# Without torch's cache each tensor is its own allocation, so an overrun shows. Left out: the tests that take
# gigabytes, and the one that only repeats a launch thousands of times.
record_checks() {
    for tool in memcheck racecheck; do
        check env PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool $tool --error-exitcode 1 \
            "$python" -m pytest -q --tb=short -p no:benchmark -n 8 $conv1d/test_{faults,on_gpu}.py \
            -k "(default or branchless or evict) and not (overwritten or 32_bits or inductor)"
    done
}

for part in ${@:-checks grid extended overlap qwen launcher operation diff host peers sizes}; do
    "record_$part"
done
