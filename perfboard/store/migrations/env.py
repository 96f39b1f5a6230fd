"""Runs Alembic's migrations on the connection that `database.upgrade` hands over, inside its transaction."""

from alembic import context

from perfboard.store.database import VERSION_TABLE
from perfboard.store.schema import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    version_table=VERSION_TABLE,
    render_as_batch=True,
)
context.run_migrations()
