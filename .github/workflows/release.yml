# A tag such as v0.2.0 makes a draft release of the files that scripts/deep/dist checked. Nothing goes to a registry.
# This workflow passes actionlint, but it has never run on GitHub.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  draft:
    needs: test
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: packages
      - name: Check that the tag is the version
        run: |
          if [[ ! -f cukeep-${GITHUB_REF_NAME#v}.tar.gz ]]; then
            echo "the tag $GITHUB_REF_NAME is not the version in Cargo.toml" >&2
            exit 1
          fi
      - run: sha256sum cukeep-* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes cukeep-* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
