# Runs Headroom from Koordinator's own chart, in place of koord-manager:
#
#   helm upgrade koordinator koordinator-sh/koordinator --version 1.8.0 --reuse-values --values koordinator-values.yaml
#
# That chart pulls every component from the one registry in imageRepositoryHost, so push the image there.
manager:
  image:
    repository: headroom
    tag: 0.1.0
