"""A fuzzer that aims at the rewrites of XLA and onnxruntime. Run `python -m benchmarks.fuzz`."""
