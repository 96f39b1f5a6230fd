# Compares each merge request with its base, and measures the new commits on a schedule.

# Runner tags, services and variables that the benchmarks need go here.
.perfboard:
  # GitLab starts no pipeline for jobs in .post alone, so the check only joins those that run anyway. In another stage
  # it could start a merge request pipeline without your tests, and that pipeline would decide whether to merge.
  # No job of yours waits for this stage, and with empty needs the check waits for none.
  stage: .post
  needs: []
  inherit:
    default: [services, tags] # not the cache, which your jobs read
  image: python:3.12
  variables:
    # Where perfboard comes from: git+URL@COMMIT, or a path that starts with ./
    PERFBOARD_SOURCE: ""
    PERFBOARD_BRANCH: $CI_DEFAULT_BRANCH # the tracked branch
    GIT_DEPTH: "0" # to find the merge base, and the commits that are not measured yet
    GIT_SUBMODULE_STRATEGY: recursive

.perfboard-scripts:
  # Whatever a job runs can read all of the job's variables, even those that are unset for it.
  refuse-secrets: &refuse-secrets |
    if env | cut -d= -f1 | grep -E '^PERFBOARD_(PUSH_TOKEN$|[A-Z0-9_]+_URL)'; then
      echo "Any benchmark or dependency could read these variables. Set their environment scope to perfboard."
      exit 2
    fi
  # The schedule's own branch holds no code.
  check-out: &check-out
    - git checkout -B "$PERFBOARD_BRANCH" "refs/remotes/origin/$PERFBOARD_BRANCH"
    - signed_in="${CI_REPOSITORY_URL%"$CI_PROJECT_PATH.git"}"
    - git -c "url.$signed_in.insteadOf=$CI_SERVER_URL/" submodule update --init --recursive
  install: &install
    - python -m pip install --editable .
    - python -m pip install "${PERFBOARD_SOURCE:?set it at the top of this workflow}"
  # Without the compiler's and the dashboard's packages. If you use a plugin's detector or notifier, add that here.
  install-perfboard-alone: &install-perfboard-alone
    - python -m pip install --no-deps "${PERFBOARD_SOURCE:?set it at the top of this workflow}"
    - python -m pip install alembic numpy pandas pluggy pydantic python-dateutil requests rich scipy sqlalchemy typer

perfboard-check:
  extends: .perfboard
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      when: never
    # Without merge request pipelines, the branch's last pipeline decides, even if it ran before the request was opened.
    - if: $CI_COMMIT_BRANCH && ($CI_COMMIT_REF_PROTECTED != "true" || $CI_OPEN_MERGE_REQUESTS)
  before_script: [*refuse-secrets, *install]
  script:
    - case ",${CI_MERGE_REQUEST_LABELS:-}," in *,perf-accept,*) accept='*' ;; *) accept='' ;; esac
    # Only a merged results pipeline has the first. Its commit holds the target's newer work, which is not to blame.
    - base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-${CI_MERGE_REQUEST_DIFF_BASE_SHA:-origin/$PERFBOARD_BRANCH}}"
    - >-
      perfboard check --base "$base" --accept "$accept"
      --junit perfboard-report.xml --markdown perfboard-report.md --json perfboard-report.json
  artifacts:
    when: always
    paths: [perfboard-report.md, perfboard-report.json]
    reports:
      junit: perfboard-report.xml

# The nightly needs a pipeline schedule for a branch with this job's name, which `perfboard init` makes. That branch's
# pipeline has none of your jobs, and it alone sets PERFBOARD_NIGHTLY.
# To start the history, run `perfboard sync --init` once, or give the schedule PERFBOARD_INIT=yes for its first run only.
# It measures the folders that `suites` names under [tool.perfboard].
perfboard-nightly:
  extends: .perfboard
  resource_group: perfboard-nightly
  timeout: 3h
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $PERFBOARD_NIGHTLY
  before_script: [*refuse-secrets, *check-out, *install]
  script:
    # Status 3 says that there is no history yet.
    - perfboard sync --remote origin --read-only || [[ $? = 3 && ${PERFBOARD_INIT:-} ]]
    - timeout 160m perfboard run --new --bisect # leaves time to hand over what was measured
  artifacts:
    when: always
    paths: [.perfboard/runs]
    expire_in: 1 week

# The only job with secrets, so it runs nothing of the project. It needs PERFBOARD_PUSH_TOKEN: a masked, protected
# variable with the environment scope perfboard, which holds an access token with the role Developer and the scope
# write_repository. Give PERFBOARD_SLACK_URL and PERFBOARD_WEBHOOK_URL the same environment scope.
perfboard-save:
  extends: .perfboard
  needs: [perfboard-nightly]
  environment:
    name: perfboard
    action: access # not a deployment
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" && $PERFBOARD_NIGHTLY
      when: always
  before_script: [*check-out, *install-perfboard-alone]
  script:
    - token="${PERFBOARD_PUSH_TOKEN:?set it to an access token that can push, and protect this branch}"
    - remote="$CI_SERVER_PROTOCOL://oauth2:$token@$CI_SERVER_HOST:$CI_SERVER_PORT/$CI_PROJECT_PATH.git"
    - perfboard sync --remote "$remote" ${PERFBOARD_INIT:+--init}
    # A run file that cannot be read costs only itself.
    - status=0
    - if compgen -G '.perfboard/runs/*'; then perfboard import .perfboard/runs || status=$?; fi
    - perfboard sync --remote "$remote" --notify
    - perfboard alerts
    - exit "$status"
