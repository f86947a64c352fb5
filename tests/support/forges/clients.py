"""How to connect to each kind of `Site`, and the class of its client."""

from shiftboss_scheduler.forges import gitea, github

CLIENTS = {"github": (github.connect, github.GitHub), "gitea": (gitea.connect, gitea.Gitea)}
