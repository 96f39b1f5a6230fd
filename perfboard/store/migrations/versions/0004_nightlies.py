"""Adds the verdicts of paired comparisons to a run, and the reason why its commit could not be measured."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("paired", sa.JSON(), nullable=True))
    op.add_column("runs", sa.Column("problem", sa.Text(), nullable=False, server_default=""))
