# Runs the nightly suite, keeps its history on the branch kernelgate-history, writes the report, and
# keeps one issue open while the night is red. Only hosted runners get a token that can write.
name: kernelgate nightly

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: kernelgate-nightly-${{ github.ref }}

env:
  # Where pip gets kernelgate, as git+URL@COMMIT. A package of that name on PyPI is not this one.
  KERNELGATE_SOURCE: "@SOURCE@"
  KERNELGATE_HISTORY: results/history

jobs:
  pull:
    name: Fetch the history
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: true # for git fetch
      - name: Install kernelgate, without PyTorch
        run: |
          python3 -m venv "$RUNNER_TEMP/venv" && echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/pip" install --no-deps "kernelgate @ ${KERNELGATE_SOURCE:?fill it in}"
          "$RUNNER_TEMP/venv/bin/python" -m kernelgate.github.install
      - run: kernelgate history pull --json results/pull.json
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: history
          path: results
          overwrite: true

  gpu:
    name: Run the suite
    needs: pull
    if: ${{ !cancelled() }} # run even if the history could not be fetched
    strategy:
      fail-fast: false
      matrix:
        shard: [1] # with [1, 2, 3], three runners share the suite
    runs-on: [self-hosted, linux]
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # to time suspect commits again
          persist-credentials: false
      - name: Install the container's launcher
        run: |
          python3 -m venv "$RUNNER_TEMP/venv" && echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/pip" install --no-deps "kernelgate @ ${KERNELGATE_SOURCE:?fill it in}"
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: history # unlike `name`, this does not fail if the artifact is missing
          merge-multiple: true
          path: results
      - name: Run the suite, and check the history
        # GitHub's own timeout would leave too little time to record what has run.
        run: >-
          exec python -m kernelgate.container --file @DOCKERFILE@ -- timeout --foreground 200m
          kernelgate nightly --device cuda --shard "$PART/$PARTS" --out "results/parts/$PART"
        timeout-minutes: 220 # so that the next step still runs
        env:
          PART: ${{ matrix.shard }}
          PARTS: ${{ strategy.job-total }}
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always()
        with:
          name: part-${{ matrix.shard }}
          path: |
            results
            !results/history/**
            !results/pull.json
          overwrite: true

  publish:
    name: Record the night, and update the issue
    needs: gpu
    # A night without a result opens the issue too. A run on another branch publishes nothing.
    if: always() && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch)
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # the history's branch
      issues: write # the tracking issue
    outputs:
      site: ${{ steps.site.outcome }}
      artifact: site-${{ github.run_attempt }} # Pages refuses a name that two attempts have used
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # to read accepted-regressions.txt at each commit
          persist-credentials: true # for git push
      - name: Install kernelgate, without PyTorch
        run: |
          python3 -m venv "$RUNNER_TEMP/venv" && echo "$RUNNER_TEMP/venv/bin" >>"$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/pip" install --no-deps "kernelgate @ ${KERNELGATE_SOURCE:?fill it in}"
          "$RUNNER_TEMP/venv/bin/python" -m kernelgate.github.install
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: "{history,part-*}"
          merge-multiple: true
          path: results
      - run: kernelgate publish results/parts/* --night "$GITHUB_RUN_ID" --out results/night
      - name: Write the summary, and update the issue
        if: always()
        run: |
          kernelgate github annotate results/night/{record,history}.json
          kernelgate github issue results/night/{record,history,push}.json results/pull.json
        env:
          GITHUB_TOKEN: ${{ github.token }}
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        id: site
        if: always() && hashFiles('results/night/site/index.html')
        with:
          name: site-${{ github.run_attempt }}
          path: results/night/site
          retention-days: 7

  # This replaces the repository's Pages site, which may be public even if the repository is not.
  # To turn it on, choose GitHub Actions under Settings, Pages, and set the repository's variable
  # KERNELGATE_PAGES to true. Until then, the report is only an artifact of each run.
  pages:
    name: Publish the report
    needs: publish
    if: ${{ !cancelled() && vars.KERNELGATE_PAGES == 'true' && needs.publish.outputs.site == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      pages: write # the site
      id-token: write # proves to Pages which workflow is deploying
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@cd2ce8fcbc39b97be8ca5fce6e763baed58fa128 # v5.0.0
        id: deploy
        with:
          artifact_name: ${{ needs.publish.outputs.artifact }}
