# Compares each pull request with its base.
# This job runs the pull request's code, so it can only read. perfboard-comment.yml posts its report.
name: perfboard check

on:
  pull_request:
    # Any label runs it again: a run that skipped itself for another label would count as a pass.
    types: [opened, synchronize, reopened, labeled, unlabeled]

permissions: {}

concurrency:
  group: perfboard-check-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  # Where perfboard comes from: git+URL@COMMIT, or a path that starts with ./
  PERFBOARD_SOURCE: ""

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
    env:
      # Each key has a comment of its own. In a matrix, make it from the matrix's values.
      PERFBOARD_COMMENT_KEY: linux
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # to find the merge base
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the project and perfboard
        run: |
          python -m pip install --editable .
          python -m pip install "${PERFBOARD_SOURCE:?set it at the top of this workflow}"
      - name: Check
        env:
          ACCEPT: ${{ contains(github.event.pull_request.labels.*.name, 'perf-accept') && '*' || '' }}
        run: >-
          perfboard check --base "origin/$GITHUB_BASE_REF" --accept "$ACCEPT" --no-comment
          --json "$RUNNER_TEMP/perfboard/$PERFBOARD_COMMENT_KEY.json"
      - name: Save the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: perfboard-report-${{ env.PERFBOARD_COMMENT_KEY }}
          path: ${{ runner.temp }}/perfboard/*.json
          if-no-files-found: ignore
          overwrite: true
