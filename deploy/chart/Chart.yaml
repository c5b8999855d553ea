apiVersion: v2
name: headroom
description: Koordinator's control plane, to run in koord-manager's place or beside it as a shadow
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.21.0-0"
