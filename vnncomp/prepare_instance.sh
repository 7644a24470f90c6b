#!/usr/bin/env bash
# VNN-COMP: prepare_instance.sh v1 CATEGORY ONNX VNNLIB. Fills the compilation cache.
set -euo pipefail
[ "${1:-}" = v1 ] && [ $# -eq 4 ] || { echo "Usage: $0 v1 CATEGORY ONNX VNNLIB" >&2; exit 1; }
# The competition allows 600 seconds. What isn't compiled by then is compiled during the run.
timeout 580 "$(dirname "$0")/../.venv/bin/absint" verify "$3" "$4" --deployment cpu --prepare ||
    [ $? -eq 124 ]
