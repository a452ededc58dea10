"""Runs a history through the rules, for the simulator and for `preview`."""
