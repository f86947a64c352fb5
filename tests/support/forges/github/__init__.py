"""A stand-in for GitHub Enterprise Server on loopback, over real git repositories.

It has only the operations that Shiftboss calls. Each request and reply is validated against
GitHub's published descriptions, and a breach fails the test when the site closes.
"""

from tests.support.forges.github.repository import BOT, TRIAGER, GitHubRepository
from tests.support.forges.github.server import Fault, GitHubSite

__all__ = ["BOT", "TRIAGER", "Fault", "GitHubRepository", "GitHubSite"]
