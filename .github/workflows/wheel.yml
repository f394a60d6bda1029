# Builds the sdist, and a wheel for each Python. A maintainer starts it; it publishes nothing.
name: wheel
on: workflow_dispatch
permissions:
  contents: read
jobs:
  build:
    runs-on: ubuntu-22.04
    strategy:
      matrix:
        python: ["3.11", "3.12", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - run: mkdir dist && uv run --no-project .ci/build-wheel dist
      - uses: actions/upload-artifact@v4
        with:
          name: membench-${{ matrix.python }}
          path: dist/membench-*
