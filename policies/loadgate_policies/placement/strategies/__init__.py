"""The ways to score a node, one file each. `choice.py` lists them."""
