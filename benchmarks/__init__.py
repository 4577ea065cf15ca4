"""Speed, memory and accuracy benchmarks. docs/performance.md describes the method."""
