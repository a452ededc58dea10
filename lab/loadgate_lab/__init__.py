"""A real local control plane, and the demo, simulator and benchmarks built around it."""
