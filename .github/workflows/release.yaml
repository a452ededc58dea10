# On a tag such as v0.4.0: test, then publish the image, the chart and the wheel, and last the GitHub release.
# Every step can be run again after a failure.
# docs/contributing.md lists the settings that it needs.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: The tag is the project's version, and the registry is set
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: |
          test -n "$REGISTRY"
          grep -qFx "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
          grep -qFx "version: ${GITHUB_REF_NAME#v}" deploy/helm/loadgate/Chart.yaml
          grep -qFx "appVersion: ${GITHUB_REF_NAME#v}" deploy/helm/loadgate/Chart.yaml
      - run: .ci/run
      - run: make slow

  image:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY }}
          username: ${{ vars.REGISTRY_USER || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - name: Build and push
        env:
          REGISTRY: ${{ vars.REGISTRY }}
        run: |
          docker buildx build --pull --push --platform linux/amd64,linux/arm64 --file deploy/Dockerfile \
            --tag "$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}" .

  chart:
    needs: image
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - name: Package with the image as its default, and push
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          REGISTRY_USER: ${{ vars.REGISTRY_USER || github.actor }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          deploy/package-chart "$REGISTRY/${GITHUB_REPOSITORY,,}" dist
          helm registry login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<< "$REGISTRY_PASSWORD"
          helm push dist/loadgate-*.tgz "oci://$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"

  wheel:
    needs: chart
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install --constraint constraints.txt build && python -m build
      - uses: pypa/gh-action-pypi-publish@release/v1
        with:
          skip-existing: true
      - name: Make the GitHub release, unless an earlier try did
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release view "$GITHUB_REF_NAME" || gh release create "$GITHUB_REF_NAME" --generate-notes --verify-tag
          gh release upload "$GITHUB_REF_NAME" dist/*.whl dist/*.tar.gz --clobber
