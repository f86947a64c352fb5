"""Formats a list of tokens, one per line."""

from collections.abc import Iterable

from shiftboss.access.v1.access_pb2 import Token
from shiftboss.access.v1.roles_pb2 import Role
from shiftboss_common.auth.restored_tokens import ListedToken
from shiftboss_common.text.plain import enum_word, one_line


def token_lines(tokens: Iterable[Token | ListedToken]) -> str:
    return "\n".join(
        f"  {token.id}  {enum_word(Role, token.role):7}  {one_line(token.title, 200)}".rstrip()
        for token in tokens
    )
