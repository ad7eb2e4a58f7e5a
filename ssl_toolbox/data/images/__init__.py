"""Decoding image files, at any bit depth."""
