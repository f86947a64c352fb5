"""The tables of chat.db, and the SQL that reads and writes them."""
