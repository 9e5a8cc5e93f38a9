"""The operators of the default domain and of its previews."""
