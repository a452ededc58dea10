"""The annotator measures each node's load and writes it into the Node's annotations."""
