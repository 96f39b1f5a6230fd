# Measures the new commits every night, and keeps the history on the branch perfboard-data.
# It measures the folders that `suites` names under [tool.perfboard].
# To start the history, run `perfboard sync --init` once, or this workflow by hand with init ticked.
# Any step can take its job's token and secrets, or tamper with a later step. So a job that installs or runs the
# project can only read, and hands its run files to the job `save`, which runs nothing of the project.
name: perfboard nightly

on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
    inputs:
      init:
        description: Start a new history, if there is none
        type: boolean
        default: false

permissions: {}

concurrency:
  group: perfboard-nightly

env:
  # Where perfboard comes from: git+URL@COMMIT, or a path that starts with ./
  PERFBOARD_SOURCE: ""
  PERFBOARD_INIT: ${{ inputs.init && 'yes' || '' }}
  # No token is stored. Git signs in only in a step that is given GITHUB_TOKEN.
  GIT_CONFIG_COUNT: "1"
  GIT_CONFIG_KEY_0: credential.${{ github.server_url }}.helper
  GIT_CONFIG_VALUE_0: '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'

jobs:
  nightly:
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # to reach the commits that are not measured yet
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the project and perfboard
        run: |
          python -m pip install --editable .
          python -m pip install "${PERFBOARD_SOURCE:?set it at the top of this workflow}"
      - name: Fetch the history
        env:
          GITHUB_TOKEN: ${{ github.token }}
        # Status 3 says that there is none yet.
        run: perfboard sync --read-only || [[ $? = 3 && $PERFBOARD_INIT ]]
      - name: Measure
        timeout-minutes: 300 # leaves time to save what was measured
        run: perfboard run --new --bisect
      - name: Collect the run files
        if: ${{ always() }}
        run: mkdir -p .perfboard/runs && cp -R .perfboard/runs "$RUNNER_TEMP/measured"
      - uses: actions/upload-artifact@v7
        if: ${{ always() }}
        with:
          name: perfboard-runs-nightly
          path: ${{ runner.temp }}/measured
          if-no-files-found: ignore
          overwrite: true
          retention-days: 7

  save:
    needs: nightly
    if: ${{ always() }}
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: write # to push the branch perfboard-data
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # to put the commits in order
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install perfboard, without the compiler's and the dashboard's packages
        # If you use a plugin's detector or notifier, install that here too.
        run: |
          python -m pip install --no-deps "${PERFBOARD_SOURCE:?set it at the top of this workflow}"
          python -m pip install alembic numpy pandas pluggy pydantic python-dateutil requests rich scipy sqlalchemy typer
      - name: Fetch the history
        id: history
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: perfboard sync ${PERFBOARD_INIT:+--init}
      - uses: actions/download-artifact@v8
        with:
          pattern: perfboard-runs-*
          merge-multiple: true
          path: ${{ runner.temp }}/runs # away from anything that is imported or run
      - name: Import the run files
        run: if [ -d "$RUNNER_TEMP/runs" ]; then perfboard import "$RUNNER_TEMP/runs"; fi
      - name: Save the history and notify
        if: ${{ always() && steps.history.outcome == 'success' }}
        env:
          GITHUB_TOKEN: ${{ github.token }}
          PERFBOARD_SLACK_URL: ${{ secrets.PERFBOARD_SLACK_URL }} # an empty one is off
          PERFBOARD_WEBHOOK_URL: ${{ secrets.PERFBOARD_WEBHOOK_URL }}
        run: perfboard sync --notify
      - name: Fail while an alert is open
        if: ${{ !cancelled() && steps.history.outcome == 'success' }}
        run: perfboard alerts
