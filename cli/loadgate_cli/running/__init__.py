"""The commands that run loadgate, configure the scheduler for it, and remove it."""
