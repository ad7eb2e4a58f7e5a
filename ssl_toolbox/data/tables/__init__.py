"""Reading and writing lists, folders and review files."""

from ssl_toolbox.data.tables.label_lists import read_list

__all__ = ["read_list"]
