"""Empties the search index, which the indexer then fills again, with marks for pairs of words."""

from alembic import op

revision = "20270101T1000_word_pairs"
down_revision = "20270101T0900_undone_spans"


def upgrade() -> None:
    for index in ("text_index", "command_index"):
        op.execute(f"INSERT INTO {index} ({index}) VALUES ('delete-all')")
    op.execute("DELETE FROM stale_entries")
    op.execute("DELETE FROM folded_commands")
    op.execute("UPDATE index_entries SET slices = 0, stamp = random()")
