# perfboard's check is this project's first job, so it has to start pipelines itself.
# With these rules, jobs that you add run in merge request pipelines too.
workflow:
  rules:
    - if: $CI_COMMIT_BRANCH && $CI_OPEN_MERGE_REQUESTS && $CI_PIPELINE_SOURCE == "push"
      when: never
    - when: always

.perfboard:
  stage: test
