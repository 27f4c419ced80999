# Copy this job into .gitlab-ci.yml. It fails a merge request unless its gate passes.
benchmark:
  image: python:3.12
  timeout: 1h
  interruptible: true
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    # The baseline may lie any number of commits back.
    GIT_DEPTH: "0"
    GIT_SUBMODULE_DEPTH: "0"
    GIT_SUBMODULE_STRATEGY: recursive
  before_script:
    # A pipeline for merged results is compared with its target, and any other with the commit that it branched from.
    - base="${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
    # The runner has fetched the submodules and large files of only one side.
    - |
      large_files='git lfs install --local --skip-repo && git lfs pull'
      for commit in $(git rev-parse "$base" HEAD); do
        git checkout --quiet --detach "$commit"
        git submodule update --init --recursive
        if git grep --quiet --recurse-submodules filter=lfs -- '*.gitattributes'; then
          git lfs version || { apt-get update && apt-get install --yes git-lfs; }
          sh -c "$large_files"
          git submodule foreach --recursive "$large_files"
        fi
      done
    # The file lists benchlib, and what your benchmark needs.
    - python -m pip install --requirement requirements-benchmark.txt
  script:
    # Put your own command after `--`: pytest, asv or any program.
    # The exit status is 1 if the gate trips, and 3 if it is undecided.
    - benchlib gate "$base" -- pytest bench/
  artifacts:
    when: always
    expose_as: Benchmark
    paths:
      - reports/
      - results/gate/
      - results/trials/
