"""What only files stored by an earlier release need.

A key that older files merely lack needs no migration: its reader has a default.
"""
