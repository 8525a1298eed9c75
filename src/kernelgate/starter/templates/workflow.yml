# Fails a pull request if it breaks a kernel or makes one slower, and says why in a comment.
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
  KERNELGATE_SOURCE: "@SOURCE@"

jobs:
  gate:
    name: Check and time the kernels
    # It needs a GPU, Podman or Docker, Python 3.11 or newer, and git.
    # If not all of your runners have that, add the label of those that do.
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # for the merge base
          persist-credentials: false
      - name: Install the container's launcher
        id: install
        run: |
          python3 -m venv "$RUNNER_TEMP/venv" && echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/pip" install --no-deps "kernelgate @ ${KERNELGATE_SOURCE:?fill it in}"
      - name: Check, time and compare
        run: >- # with exec, the signal that cancels the job reaches the launcher
          exec python -m kernelgate.container --file @DOCKERFILE@ --
          nox --noxfile @NOXFILE@ -- --device cuda
      - name: Mark the failing lines, and write the summary
        if: ${{ !cancelled() && steps.install.outcome == 'success' }}
        run: >-
          exec python -m kernelgate.container --file @DOCKERFILE@ --
          kernelgate github annotate results/bench/record.json results/compare/comparison.json
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: results
          path: results
          overwrite: true

  # On a hosted runner, so that no token that can write reaches your machine.
  comment:
    name: Comment on the pull request
    needs: gate
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      pull-requests: write # the comment
    steps:
      - name: Install kernelgate, without PyTorch
        run: |
          python3 -m venv "$RUNNER_TEMP/venv" && echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/pip" install --no-deps "kernelgate @ ${KERNELGATE_SOURCE:?fill it in}"
          "$RUNNER_TEMP/venv/bin/python" -m kernelgate.github.install
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: results # unlike `name`, this does not fail if the artifact is missing
          merge-multiple: true
          path: results
      - run: kernelgate github comment results/compare/comparison.json results/bench/record.json
        env:
          GITHUB_TOKEN: ${{ github.token }}
