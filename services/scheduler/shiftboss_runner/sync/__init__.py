"""Transfers a task's code to the machine that runs it, and its work back, through the depot.

In this package a project's "home" is its own machine, which has the user's repository. Other
machines work in a mirror.
"""
