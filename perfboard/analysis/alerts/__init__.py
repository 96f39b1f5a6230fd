"""Makes alerts of the findings, keeps their numbers from one analysis to the next, and records triage."""
