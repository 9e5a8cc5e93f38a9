"""Load and call a built library; the build cache."""
