"""The commands that answer an operator's questions. They only read."""
