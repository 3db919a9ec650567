"""Speed, memory and accuracy benchmarks. See `python -m benchmarks.run --help` and `benchmarks.gpu`."""
