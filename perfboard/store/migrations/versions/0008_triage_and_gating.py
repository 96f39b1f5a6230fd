"""Adds the fields that a triage entry sets and the findings that it covers, and puts gating into a series' key."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("triage", sa.Column("sets", sa.JSON(), nullable=True))
    op.add_column("triage", sa.Column("covers", sa.JSON(), nullable=True))
    # Until now a decision held for all that its alert contained.
    op.execute(
        "UPDATE triage SET covers = (SELECT findings FROM alerts"
        " WHERE alerts.project_id = triage.project_id AND alerts.number = triage.number)"
    )
    op.execute("""UPDATE series SET "key" = "key" || '-ungated' WHERE NOT gates""")
