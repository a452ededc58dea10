"""The `loadgate` command: flags and presentation."""
