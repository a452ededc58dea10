"""Prometheus, and the stores that speak its API."""
