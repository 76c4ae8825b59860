# From a tag vX.Y.Z, publishes the image and both charts to this repository's owner on ghcr.io.
name: release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]
permissions:
  contents: read
  packages: write
jobs:
  publish:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - name: Check that the tag is the version of the code
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "__version__ = \"$version\"" entrypoint/davit/__init__.py
          grep -qx "appVersion: $version" charts/davit/Chart.yaml
          echo "VERSION=$version" >>"$GITHUB_ENV"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
      - name: Make room for vLLM's image
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android /usr/local/.ghcup /opt/ghc
      - name: Log in
        env:
          TOKEN: ${{ secrets.GITHUB_TOKEN }}
        run: |
          docker login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io -u "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
      - name: Publish the image
        run: |
          docker build -t "$REGISTRY/davit:$VERSION" --build-arg VERSION \
            --build-arg "REVISION=$GITHUB_SHA" \
            --build-arg "SOURCE=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          docker push "$REGISTRY/davit:$VERSION"
      - name: Publish the charts, with that image as the default
        run: |
          sed -i -E "s|(repository\"?: \"?)davit|\1$REGISTRY/davit|" \
            charts/davit/values.yaml charts/davit/files/defaults.json
          helm package --dependency-update --destination dist charts/davit charts/davit-platform
          for chart in dist/*.tgz; do helm push "$chart" "oci://$REGISTRY/charts"; done
