"""A module or a package for each thing that a user asks."""
