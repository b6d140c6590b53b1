#!/usr/bin/env bash
# From nothing to a training step: rehearse a takeover, export it, and have TRL train SmolLM2 on it, on the CPU.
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
.venv/bin/proctor run src/proctor/starter --task fix-js-zero-retries --model sim/sloppy --teacher sim/perfect \
    --tokenizer "$model" --set takeover_turn=2 --out "$scratch/run" >/dev/null
.venv/bin/proctor export "$scratch/run" --format trl --set chat_template=examples/takeover/tools.jinja \
    --out "$scratch/data"
OMP_NUM_THREADS=1 nice "$trl/bin/python" scripts/sft_step.py "$scratch/data" "$model"
