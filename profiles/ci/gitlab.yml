# Copy this job into .gitlab-ci.yml. It fails a merge request that trips the gate in gate.yaml.
benchmark:
  image: python:3.12
  timeout: 1h
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    # The baseline may lie any number of commits back.
    GIT_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
  before_script:
    # The file lists benchlib, and what your benchmark needs.
    - python -m pip install --requirement requirements-benchmark.txt
  script:
    # A pipeline for merged results is compared with its target, and any other with the commit that it branched from.
    - base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    - set -- gate.yaml --set "revision=[$base, working-tree]"
    - status=0
    - benchlib run "$@" || status=$?
    - benchlib export markdown "$@" --output reports || true
    - exit "$status"
  artifacts:
    when: always
    expose_as: Benchmark
    paths:
      - reports/
      - results/gate/
      - results/trials/
