"""Adds Perf-Accept trailers, who has been told of each alert, and the histories that the store has synced with."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("commits", sa.Column("accepts", sa.JSON(), nullable=True))
    op.add_column("alerts", sa.Column("notified", sa.JSON(), nullable=True))
    op.create_table(
        "places",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_places")),
        sa.UniqueConstraint("key", name=op.f("uq_places_key")),
    )
