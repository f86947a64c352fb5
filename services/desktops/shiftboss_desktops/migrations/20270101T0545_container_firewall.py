"""Mark the container desktops that were made without a firewall as not sandboxed.

The scheduler then replaces each before its task's next run.
"""

from alembic import op

revision = "20270101T0545_container_firewall"
down_revision = "20270101T0315_sandboxed"


def upgrade() -> None:
    op.execute("UPDATE desktops SET sandboxed = 0 WHERE provider = 'container'")
