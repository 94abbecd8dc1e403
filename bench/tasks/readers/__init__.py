"""Readers of users' files. `reading` picks a reader, which yields rows, and `cases` checks them."""
