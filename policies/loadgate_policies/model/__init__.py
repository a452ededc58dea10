"""The nodes, pods and readings that loadgate's rules work on, and the formats of their values."""
