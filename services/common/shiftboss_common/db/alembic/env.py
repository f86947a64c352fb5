"""Alembic's entry point, shared by every service's migration history."""

from alembic import context

# The caller holds the transaction, so that a failed migration leaves the file as it was.
context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
