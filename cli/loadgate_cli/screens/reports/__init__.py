"""The screens of the commands that ask."""
