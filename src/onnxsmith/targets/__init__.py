"""What a core graph can become."""
