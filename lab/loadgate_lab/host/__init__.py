"""What the lab needs of its machine: programs, processes and certificates."""
