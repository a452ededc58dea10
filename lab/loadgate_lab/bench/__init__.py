"""Benchmarks on the real control plane. Speeds are compared as ratios of interleaved runs."""
