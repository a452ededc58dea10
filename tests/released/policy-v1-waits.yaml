preset: default
waits: all
