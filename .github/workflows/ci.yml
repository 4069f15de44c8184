name: ci
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: mamba-org/setup-micromamba@v2
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Test as root, which booting systemd takes
        run: sudo --preserve-env env PATH="$PATH" .ci/run

  macos:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: cargo test --locked -p sentinel-policy -p sentinel-trail -p sentinel-guard
      - run: cargo build --locked --release --bin sentinel-guard --bin sentinel-hook
      - run: tests/guard-alone.sh target/release
      - run: mkdir platform && cp target/release/sentinel-guard platform/sentinel && cp target/release/sentinel-hook platform/
      - uses: actions/upload-artifact@v4
        with: {name: Darwin-arm64, path: platform}

  linux-arm:
    runs-on: ubuntu-22.04-arm
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - run: scripts/package && scripts/try-packages
      - run: mkdir platform && tar xf target/packages/*.tar.gz -C platform --strip-components 2 --wildcards '*/bin/*'
      - uses: actions/upload-artifact@v4
        with: {name: Linux-aarch64, path: platform}
      - uses: actions/upload-artifact@v4
        with:
          name: packages-aarch64
          path: |
            target/packages/*.deb
            target/packages/*.tar.gz

  # An older system, so that the programs need no newer C library.
  packages:
    needs: [macos, linux-arm]
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/download-artifact@v5
        with: {pattern: "{Darwin,Linux}-*", path: target/platforms}
      - run: scripts/package && scripts/try-packages --git
      - uses: actions/upload-artifact@v4
        with: {name: packages, path: target/packages}
