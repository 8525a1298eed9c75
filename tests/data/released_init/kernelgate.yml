# Turns a pull request red if it breaks a kernel or makes one slower.
#
# It runs the pull request's code on your own machine. In a public repository, first require
# approval for all outside contributors, under Settings, Actions, General.
name: kernelgate

on: pull_request

permissions:
  contents: read

concurrency:
  group: kernelgate-${{ github.ref }}
  cancel-in-progress: true

env:
  # Where pip gets kernelgate, as git+URL@COMMIT. A package of that name on PyPI is not this one.
  KERNELGATE_SOURCE: ""

jobs:
  gate:
    name: Check and time the kernels
    # It needs a GPU with driver 580 or newer, Python 3.11 or newer, git and g++.
    # If not all of your runners have that, add the label of those that do.
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0  # for the merge base
          persist-credentials: false
      - name: Install kernelgate
        id: install
        run: |
          : "${KERNELGATE_SOURCE:?fill it in, at the top of .github/workflows/kernelgate.yml}"
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install "kernelgate[nvcc] @ $KERNELGATE_SOURCE"
      - name: Check, time and compare
        run: |
          "$RUNNER_TEMP/venv/bin/nox" --noxfile noxfile.py -- --device cuda
      - name: Mark the failing lines, and write the summary
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: |
          "$RUNNER_TEMP/venv/bin/kernelgate" github annotate \
            results/bench/record.json results/compare/comparison.json
