#!/usr/bin/env bash
# From nothing to training steps: make runs on scripted models, export them, and have TRL train SmolLM2 on the CPU.
# It needs `make dev` and `proctor agents install claude-code`.
# TRL gets an environment of its own, which is kept in TRL_ENV.
set -euo pipefail
cd "$(dirname "$0")/.."

model=HuggingFaceTB/SmolLM2-135M-Instruct
trl=${TRL_ENV:-${PROCTOR_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/proctor}/trl}
if ! "$trl/bin/pip" show -q trl 2>/dev/null; then
    python3 -m venv "$trl"
    "$trl/bin/pip" install -q torch==2.13.0
    "$trl/bin/pip" install -q trl==1.20.0
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# step SCRIPT RUN FORMAT
step() {
    .venv/bin/proctor export "$2" --format "$3" --out "$2-$3" \
        --set "tokenizer=$model" --set chat_template=examples/takeover/tools.jinja
    OMP_NUM_THREADS=1 nice "$trl/bin/python" "scripts/$1" "$2-$3" "$model"
}

.venv/bin/proctor run src/proctor/starter --task fix-js-zero-retries --model sim/sloppy --teacher sim/perfect \
    --tokenizer "$model" --set takeover_turn=2 --out "$scratch/takeover" >/dev/null
step sft_step.py "$scratch/takeover" trl

PYTHONPATH=tests .venv/bin/python -m support.pairs "$scratch"
step dpo_step.py "$scratch/builtin/out" dpo
step dpo_step.py "$scratch/claude-code/out" dpo
