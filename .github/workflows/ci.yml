name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # The tests need root, perf events, namespaces, and Debian's packages for the emulated boards.
    container:
      image: rust:1.100-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: scripts/test

  agents:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      matrix:
        arch: [x86_64, aarch64, armv7]
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - run: scripts/build-agents ${{ matrix.arch }}
        env:
          PROF_AGENT_BUILDER: cross
      - uses: actions/upload-artifact@v4
        with:
          name: agent-${{ matrix.arch }}
          path: cross/agents/prof-agent-*
          if-no-files-found: error

  package:
    needs: agents
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container: rust:1.100-bookworm
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: agent-*
          merge-multiple: true
          path: cross/agents
      - run: scripts/package --prebuilt-agents
      - uses: actions/upload-artifact@v4
        with:
          name: packages
          path: target/dist/*
          if-no-files-found: error

  release:
    if: startsWith(github.ref, 'refs/tags/v')
    needs: [test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
          path: dist
      - run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
