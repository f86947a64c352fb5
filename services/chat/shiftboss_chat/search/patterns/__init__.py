"""Regular expressions. RE2 matches them, in a time that is linear in the text."""
