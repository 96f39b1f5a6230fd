"""CSV: `grid` finds the table, `columns` says what each column is, and `rows` and `exported` make runs."""
