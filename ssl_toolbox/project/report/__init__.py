"""The report of `fit`: one page that needs no other file and no script."""
