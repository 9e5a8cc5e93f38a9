"""Core graphs as C."""
