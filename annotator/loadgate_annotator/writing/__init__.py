"""Getting measurements onto Nodes: one patch a node, urgent ones first, the rest spread over the period."""
