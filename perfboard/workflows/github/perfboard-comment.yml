# Posts the check's report on its pull request, which the check's own token cannot.
# It takes effect once it is on the default branch.
# This job can write, so it must never check out, install or run anything from the pull request.
name: perfboard comment

on:
  workflow_run:
    workflows: [perfboard check]
    types: [completed]

permissions: {}

concurrency:
  group: perfboard-comment-${{ github.event.workflow_run.head_repository.id }}-${{ github.event.workflow_run.head_branch }}

env:
  # Where perfboard comes from: git+URL@COMMIT, or a path that starts with ./
  PERFBOARD_SOURCE: ""

jobs:
  comment:
    if: >-
      github.event.workflow_run.event == 'pull_request'
      && contains(fromJSON('["success", "failure"]'), github.event.workflow_run.conclusion)
    runs-on: ubuntu-latest
    timeout-minutes: 15
    permissions:
      actions: read
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v6 # the default branch, in case PERFBOARD_SOURCE is a path in it
        with:
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install perfboard, without the compiler's and the dashboard's packages
        run: |
          python -m pip install --no-deps "${PERFBOARD_SOURCE:?set it at the top of this workflow}"
          python -m pip install alembic numpy pandas pydantic python-dateutil requests rich sqlalchemy typer
      - uses: actions/download-artifact@v8
        with:
          run-id: ${{ github.event.workflow_run.id }}
          github-token: ${{ github.token }}
          pattern: perfboard-report-*
          merge-multiple: true
          path: ${{ runner.temp }}/reports # away from anything that is imported or run
      - name: Comment
        env:
          GITHUB_TOKEN: ${{ github.token }}
        # The pull request chose how many files there are, so only the first 20 get a comment.
        run: |
          shopt -s nullglob
          reports=("$RUNNER_TEMP"/reports/*.json)
          for report in "${reports[@]:0:20}"; do
            perfboard comment "$report" --key="$(basename "$report" .json)"
          done
