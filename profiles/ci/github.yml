# Copy this to .github/workflows/benchmark.yml. It fails a pull request that trips the gate in gate.yaml.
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
          fetch-depth: 2
          submodules: recursive
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        # The file lists benchlib, and what your benchmark needs.
        run: python -m pip install --requirement requirements-benchmark.txt
      - name: Measure
        run: |
          base=$(git rev-parse --verify HEAD^1)
          set -- gate.yaml --set "revision=[$base, working-tree]"
          status=0
          benchlib run "$@" || status=$?
          if benchlib export markdown "$@" --output reports; then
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
