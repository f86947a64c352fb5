"""Reads the tests out of source files, from their tokens, so that formatting makes no difference.

No parser is used: a file may be written for a newer language version than any parser here knows.
"""
