"""Random inputs, and how far results are apart: for every verb that checks its work."""
