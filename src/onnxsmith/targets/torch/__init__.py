"""Core graphs as PyTorch source."""
