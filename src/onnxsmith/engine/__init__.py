"""From a source and its options to something callable: variants, segments, feeds and streams."""
