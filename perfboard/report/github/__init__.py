"""Reports a check in GitHub Actions: as the job summary, as annotations, and as a comment on the pull request."""
