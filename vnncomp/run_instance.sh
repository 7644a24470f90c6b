#!/usr/bin/env bash
# VNN-COMP: run_instance.sh v1 CATEGORY ONNX VNNLIB RESULT_FILE TIMEOUT.
set -euo pipefail
[ "${1:-}" = v1 ] && [ $# -eq 6 ] ||
    { echo "Usage: $0 v1 CATEGORY ONNX VNNLIB RESULT_FILE TIMEOUT" >&2; exit 1; }
"$(dirname "$0")/../.venv/bin/absint" verify "$3" "$4" --deployment cpu --result-file "$5" \
    --timeout "$6" || { echo error >"$5"; exit 1; }
