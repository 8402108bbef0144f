"""Functions that are written in the language, over a few primitives. A file has one family."""
