"""Rewrites unstable spellings, Program to Program."""
