"""How the annotator changes Nodes: one queue for every kind of write, and one way to send a patch."""
