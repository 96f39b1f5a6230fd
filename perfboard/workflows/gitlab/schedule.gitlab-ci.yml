# This branch exists for the pipeline schedule of perfboard's nightly. Do not merge it.
# A schedule runs every job of its branch's pipeline, and this one has only perfboard's.

include:
  - project: $CI_PROJECT_PATH # from the default branch
    file: /.gitlab/perfboard.gitlab-ci.yml

workflow:
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"

variables:
  PERFBOARD_NIGHTLY: "yes"

.perfboard:
  stage: test
