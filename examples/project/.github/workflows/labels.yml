name: Labels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # Write here where your copy of yolo-encode is: a wheel's path or URL, or git+URL@COMMIT.
  # A repository variable would not do, as a pull request from a fork gets none.
  YOLO_ENCODE_REQUIREMENT: ""

jobs:
  stores:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # a pull request's merge commit, and its parents
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"

      - name: Install yolo-encode, with a CPU build of torch
        run: |
          : "${YOLO_ENCODE_REQUIREMENT:?Set it at the top of this workflow}"
          python -m pip install "uv~=0.14.0" # pinned, as its --torch-backend may still change
          python -m uv pip install --system --torch-backend cpu "$YOLO_ENCODE_REQUIREMENT"

      # The key only has to find recent stores. yolo-encode decides whether they are still right.
      - name: Restore the stores
        uses: actions/cache@v6
        with:
          path: cache
          key: stores-${{ github.sha }}
          restore-keys: stores-

      # The merge commit's first parent is the base branch without this pull request. The event's
      # base commit can be older, and would show the base branch's own changes in the diff.
      - name: Build the base branch's stores
        id: base
        if: github.event_name == 'pull_request'
        continue-on-error: true # a pull request may be what mends the base, or adds the Makefile
        run: |
          git worktree add --detach base HEAD^1
          if [ -d cache ]; then cp -r cache base/; fi
          make -C base cache VERIFY=0

      - name: Build, gate and verify
        run: make cache

      - name: Put what changed in the summary
        if: steps.base.outcome == 'success'
        run: make --silent diff BASE=base >> "$GITHUB_STEP_SUMMARY"

      - name: Keep the before-and-after images
        if: steps.base.outcome == 'success'
        uses: actions/upload-artifact@v7
        with:
          name: changes
          path: changes
