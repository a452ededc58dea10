"""Getting a pod that waits for load tried again: recalls by the extender, and nudges by the annotator."""
