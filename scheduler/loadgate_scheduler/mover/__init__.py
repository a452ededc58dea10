"""The mover, which evicts pods from nodes that have stayed hot."""
