"""Results for people and programs to read: terminal, JSON and CSV."""
