# Copy this to .github/workflows/gate.yml. Set the suite, and OWNER/proctor@COMMIT to where you keep Proctor.
name: Gate

on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      pull-request:
        description: The number of a pull request to run with this repository's key. Read its changes first.
        type: number
        required: true

permissions:
  actions: read
  contents: read

concurrency:
  group: gate-${{ inputs.pull-request || github.event.pull_request.number || github.ref }}
  cancel-in-progress: true

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ inputs.pull-request && format('refs/pull/{0}/merge', inputs.pull-request) || '' }}
          # The history tells which files changed.
          fetch-depth: 0
          persist-credentials: false

      # A push that skipped the gate leaves no run, so this takes the latest green one that did.
      - name: Fetch main's baseline
        id: baseline
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          runs=$(gh run list --workflow "$GITHUB_WORKFLOW" --branch main --event push --status success \
            --limit 50 --json databaseId --jq '.[].databaseId')
          for id in $runs; do
            folder=$RUNNER_TEMP/baseline-$id
            if gh run download "$id" --name proctor-results --dir "$folder" && [ -e "$folder/manifest.json" ]; then
              echo "folder=$folder" >> "$GITHUB_OUTPUT"
              exit 0
            fi
          done
          echo "::notice::There is no baseline yet, so only the threshold applies."

      - uses: OWNER/proctor@COMMIT
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          suite: tests/open-prose/smoke
          agent: claude-code
          model: anthropic/claude-sonnet-4-6
          baseline: ${{ steps.baseline.outputs.folder }}
          force: ${{ github.event_name == 'push' && !steps.baseline.outputs.folder }}
          arguments: |
            --repeats=5
            --min-task-rate=0.4
            --jobs=4
            --max-cost=30
