"""Makes names on PostgreSQL sort as they do on SQLite, and lets them be as long."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    if op.get_bind().dialect.name != "postgresql":
        return
    op.drop_constraint(op.f("uq_projects_name"), "projects")
    op.drop_constraint(op.f("pk_tracks"), "tracks")
    for table, column in ("projects", "name"), ("series", "metric"), ("tracks", "key"):
        op.alter_column(table, column, type_=sa.Text(collation="C"))
    # An entry of a B-tree holds at most 2,700 bytes.
    op.execute("ALTER TABLE projects ADD CONSTRAINT uq_projects_name EXCLUDE USING hash (name WITH =)")
    op.execute("ALTER TABLE tracks ADD CONSTRAINT pk_tracks EXCLUDE USING hash ((project_id || ' ' || key) WITH =)")
    op.execute("ALTER TABLE tracks REPLICA IDENTITY FULL")  # replication would otherwise want a primary key
    op.create_index("ix_tracks_key", "tracks", ["key"], postgresql_using="hash")
