"""The policy that users write: its schema, its files and the presets."""
