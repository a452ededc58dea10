"""Draws each report for a terminal."""
