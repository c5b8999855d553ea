# Runs Headroom from Koordinator's own chart, in place of koord-manager:
#
#   helm upgrade koordinator koordinator-sh/koordinator --version 1.8.0 --reuse-values --values koordinator-values.yaml
#
# That chart pulls every component from the one registry in imageRepositoryHost, so that registry must hold this image
# and all of Koordinator's own. Without such a mirror, use `kubectl set image`, as docs/operations.md shows.
manager:
  image:
    repository: headroom
    tag: 0.1.0
