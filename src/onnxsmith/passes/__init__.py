"""Core-to-core rewrites that are the same on every machine."""
