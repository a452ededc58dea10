"""The pods that wait for load, and how they are tried again: recalls by the extender, and nudges by the annotator."""
