"""Adds the facts that plugins record about the machine of a run."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("facts", sa.JSON(), nullable=True))
