"""The side that reads load: the extender, its scheduler configuration, and the reports."""
