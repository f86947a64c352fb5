"""The tables of desktops.db, and the queries on them."""
