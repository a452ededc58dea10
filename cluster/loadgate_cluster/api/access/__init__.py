"""Reaching the API server as kubectl does: as the same user, by the same way, trusting the same certificates."""
