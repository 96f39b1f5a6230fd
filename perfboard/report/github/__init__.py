"""A check in GitHub Actions: the job summary, annotations and the pull request's comment."""
