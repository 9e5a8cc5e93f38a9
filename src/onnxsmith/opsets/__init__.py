"""What changed between the versions of each operator, up and down."""
