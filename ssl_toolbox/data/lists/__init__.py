"""Reading and writing lists, folders and review files."""

from ssl_toolbox.data.lists.label_lists import read_list

__all__ = ["read_list"]
