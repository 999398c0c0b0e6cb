#!/usr/bin/env bash
# Repeats paper/runs/ascend* and validation.json, with no card, in about twenty minutes on two cores:
#   paper/record-ascend.sh NEW_FOLDER [grid|edits|cold|august|fastest|batches|rivals|peers|validation]...
# `august` needs AUGUST: on aarch64 1.2.0, and on x86-64 a folder made by emulated-compiler.sh.
# `peers` needs VLLM_ASCEND, that project's wheel.
set -euo pipefail

out=$(realpath -m "${1:?Give a new folder for the records.}")
shift
python=${PYTHON:-python}
batches=(--workload batch=1,2,4,8,16,32,64,128,256 --compiler released --draws 200)
cd "$(dirname "$0")/.."
mkdir -p "$out"

# record NAME [FLAGS]: only the raw record is kept, since `ablate report` rebuilds the rest.
record() {
    local folder=$out/$1
    shift
    "$python" -m study run --target ascend-model --out "$folder" "$@"
    rm -rf "$folder"/{figures,tables,report.html,summary.md,attribution.json,.lock}
    "$python" -m zipfile -c "$folder.zip" "$folder"/*
    rm -r "$folder"
}

record_grid() { record ascend --compiler tutorial --compiler released; }
record_edits() { record ascend-edits --compiler tutorial-subtraction --compiler tutorial-flat-load; }
record_cold() { record ascend-cold --compiler tutorial --compiler released --cache cold; }
record_batches() { record ascend-batches "${batches[@]}"; }
record_validation() { "$python" -m study validate --json >"$out/validation.json"; }

record_august() {
    if [ "${AUGUST:?}" = 1.2.0 ] && [ "$(uname -m)" != aarch64 ]; then
        echo "Here 1.2.0 is July's build, not August's. Set AUGUST to a folder made by emulated-compiler.sh." >&2
        exit 2
    fi
    record ascend-august --compiler "$AUGUST" --timeout 900
}

record_fastest() {
    record ascend-fastest --compiler released --on cat,align --toggles grid,by_column,strips,trans_2d
}

record_rivals() {
    record ascend-rivals "${batches[@]}" --on cat,align,by_column,trans_2d --toggles grid,strips,double_buffer
}

record_peers() {
    "$python" -m study peers --target ascend-model --source "vllm-ascend=${VLLM_ASCEND:?}" \
        --workload=qwen3-next-tp{1,4,8}-b{1,8,32,256} --skip "tutorial's rewrite" --json >"$out/ascend-peers.json"
}

for part in ${@:-edits august grid cold fastest batches rivals peers validation}; do
    "record_$part"
done
