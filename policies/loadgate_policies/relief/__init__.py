"""Decides which pods to move off nodes that have stayed hot, where to, and how many at once."""
