# Copy this to .github/workflows/benchmark.yml. It fails a pull request unless its gate passes.
name: Benchmark

on: pull_request

permissions:
  contents: read

concurrency:
  group: benchmark-${{ github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      # This is the pull request merged into its target, so the first parent is the target without it.
      - uses: actions/checkout@v4
        with:
          # The depth applies to submodules too, whose baseline may lie any number of commits back.
          fetch-depth: 0
          submodules: recursive
          lfs: true
          persist-credentials: false
      - name: Fetch the submodules and large files of both sides
        # Only this step has the token, and it runs none of the pull request's code.
        env:
          TOKEN: ${{ github.token }}
        run: |
          key=$(printf 'x-access-token:%s' "$TOKEN" | base64 --wrap=0)
          echo "::add-mask::$key"
          export GIT_CONFIG_COUNT=2
          export GIT_CONFIG_KEY_0="http.$GITHUB_SERVER_URL/.extraheader" GIT_CONFIG_VALUE_0="Authorization: basic $key"
          export GIT_CONFIG_KEY_1="url.$GITHUB_SERVER_URL/.insteadOf" GIT_CONFIG_VALUE_1="git@${GITHUB_SERVER_URL#*://}:"
          large_files='git lfs install --local --skip-repo && git lfs pull'
          for commit in $(git rev-parse HEAD^1 HEAD); do
            git checkout --quiet --detach "$commit"
            git submodule sync --recursive
            git submodule update --init --recursive
            sh -c "$large_files"
            git submodule foreach --recursive "$large_files"
          done
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        # The file lists benchlib, and what your benchmark needs.
        run: python -m pip install --requirement requirements-benchmark.txt
      - name: Measure
        run: |
          base=$(git rev-parse --verify HEAD^1)
          # It is 1 if the gate trips, and 3 if it is undecided.
          status=0
          # Put your own command after `--`: pytest, asv or any program.
          benchlib gate "$base" -- pytest bench/ || status=$?
          if [ -f reports/gate.md ]; then
            cat reports/gate.md >>"$GITHUB_STEP_SUMMARY"
          fi
          exit "$status"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: benchmark
          path: |
            reports/
            results/gate/
            results/trials/
