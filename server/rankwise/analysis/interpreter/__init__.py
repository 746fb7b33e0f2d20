"""Python's own semantics, on abstract values. What libraries do is left to the models."""
