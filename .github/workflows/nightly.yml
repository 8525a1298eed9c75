# docs/workflows.md describes the jobs. Only hosted runners get a token that can write.
name: nightly

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: nightly-${{ github.ref }}

env:
  KERNELGATE_HISTORY: results/history

jobs:
  # On a hosted runner, since the container has no credentials for a private repository.
  pull:
    name: Fetch the history
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: true # for git fetch
      - run: ci/nox -s pull
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: ${{ !cancelled() }}
        with:
          name: history
          path: results
          retention-days: 3
          overwrite: true

  gpu:
    name: Run the suite on an H100
    needs: pull
    if: ${{ !cancelled() }} # run even if the history could not be fetched
    runs-on: [self-hosted, linux, h100]
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # to time suspect commits again
          persist-credentials: false
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: history # unlike `name`, this does not fail if the artifact is missing
          merge-multiple: true
          path: results
      # With exec, the signal of a timeout reaches nox, and the run so far is recorded.
      - run: exec nox -s container -- nightly --device cuda
        timeout-minutes: 220 # so that the next step still runs
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        if: always()
        with:
          name: nightly
          path: |
            results
            !results/history/**
            !results/pull/**
          overwrite: true

  publish:
    name: Record the run, and update the issue
    needs: gpu
    if: always() && github.ref == 'refs/heads/main' # a run without a result opens the issue too
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write # the history's branch
      issues: write # the tracking issue
    outputs:
      site: ${{ steps.site.outcome }}
      artifact: site-${{ github.run_attempt }} # Pages refuses a name that two attempts have used
    env:
      PYTHON: /opt/venv/bin/python # only hash-locked packages, since this job's token can write
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          fetch-depth: 0 # to read accepted-regressions.txt at each commit
          persist-credentials: true # for git push
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          pattern: "{history,nightly}"
          merge-multiple: true
          path: results
      - run: ci/image/install dependencies && ci/image/install project
      - run: ci/nox -s publish
      - uses: actions/upload-pages-artifact@fc324d3547104276b827a68afc52ff2a11cc49c9 # v5.0.0
        id: site
        if: always() && hashFiles('results/publish/site/index.html')
        with:
          name: site-${{ github.run_attempt }}
          path: results/publish/site
      - run: ci/nox -s track
        if: always()
        env:
          GITHUB_TOKEN: ${{ github.token }}

  pages:
    name: Publish the report
    needs: publish
    if: ${{ !cancelled() && needs.publish.outputs.site == 'success' }} # even if the suite failed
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
