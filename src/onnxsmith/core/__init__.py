"""The small language that every operator is traced into."""
