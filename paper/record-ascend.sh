#!/usr/bin/env bash
# Repeats paper/runs/ascend* and validation.json, with no card, in a few minutes:
#   paper/record-ascend.sh NEW_FOLDER
set -euo pipefail

out=$(realpath -m "${1:?Give a new folder for the records.}")
python=${PYTHON:-python}
cd "$(dirname "$0")/.."
source paper/record.sh

record ascend-model ascend
record ascend-model ascend-cold --cache cold
record ascend-model ascend-extended --on cat,align,grid --toggles token_major,weights_t,flat_load,double_buffer
record ascend-model ascend-qwen --draws 200 --workload=qwen3-next-tp1-b{1,256}
ABLATE_LIBRARY=meta_op.aiv.bc record ascend-model ascend-other-library
"$python" -m study validate --json >"$out/validation.json"
