"""A Definition: the two ways to make one, its options, and its stored form."""
