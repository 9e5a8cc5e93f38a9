"""The operator definitions, and the walk that traces a model."""
