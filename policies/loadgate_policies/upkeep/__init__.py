"""What the annotator does to Nodes, and when: writes, taints, and nudges for pods that wait."""
