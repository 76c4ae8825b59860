"""Real replicas on one machine, with faults to inject. The tests and the benchmarks share it."""
