"""The path by which released programs import the reader of pair lists."""

from ssl_toolbox.data.faces.pair_lists import ListedPair, read_pairs

__all__ = ["ListedPair", "read_pairs"]
