"""Parses, validates and executes a query."""

from graphql import build_schema, graphql_sync

SCHEMA = build_schema("type Query { users(first: Int): [User] } type User { id: Int name: String friends: [User] }")
QUERY = "query { users(first: 5) { ...Person friends { ...Person } } } fragment Person on User { id name }"
USERS = [{"id": k, "name": f"user {k}", "friends": [{"id": j, "name": "friend"} for j in range(6)]} for k in range(25)]


def run() -> object:
    return graphql_sync(SCHEMA, QUERY, {"users": USERS}).formatted
