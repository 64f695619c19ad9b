# `run` creates the two repositories beside a copy of this file.
apiVersion: sheaf.dev/v1
kind: Bundle
metadata: {name: shop}
spec:
  interval: 1s
  includes:
    - name: app
      git: {url: ./app}
    - name: platform
      git: {url: ./platform}
      toPath: base
---
apiVersion: sheaf.dev/v1
kind: Consumer
metadata: {name: shop}
spec:
  bundleRef: {name: shop}
  target:
    directory: {path: shop}
