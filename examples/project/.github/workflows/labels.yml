name: Labels

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  stores:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"

      - name: Install yolo-encode, with a CPU build of torch
        env:
          # Where your copy is: a wheel's path or URL, or git+URL@COMMIT.
          REQUIREMENT: ${{ vars.YOLO_ENCODE_REQUIREMENT }}
        run: |
          : "${REQUIREMENT:?Set the repository variable YOLO_ENCODE_REQUIREMENT}"
          python -m pip install "uv~=0.14.0" # pinned, as its --torch-backend may still change
          python -m uv pip install --system --torch-backend cpu "$REQUIREMENT"

      # The key only has to find recent stores. yolo-encode decides whether they are still right.
      - name: Restore the stores
        uses: actions/cache@v6
        with:
          path: cache
          key: stores-${{ github.sha }}
          restore-keys: stores-

      - name: Check out the base branch
        if: github.event_name == 'pull_request'
        uses: actions/checkout@v7
        with:
          ref: ${{ github.event.pull_request.base.sha }}
          path: base

      - name: Build the base branch's stores
        id: base
        if: github.event_name == 'pull_request'
        continue-on-error: true # a pull request may be what mends the base, or adds the Makefile
        run: |
          if [ -d cache ]; then cp -r cache base/; fi
          make -C base cache

      - name: Build and gate
        run: make cache

      - name: Put what changed in the summary
        if: steps.base.outcome == 'success'
        run: make --silent diff BASE=base >> "$GITHUB_STEP_SUMMARY"

      - name: Keep the before-and-after pictures
        if: steps.base.outcome == 'success'
        uses: actions/upload-artifact@v7
        with:
          name: changes
          path: changes
