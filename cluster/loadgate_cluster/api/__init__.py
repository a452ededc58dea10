"""Talking to the API server: access, requests, watches, and decoding what comes back."""
