# Three stages of one Bundle. `run` creates the repository beside a copy of this file.
apiVersion: sheaf.dev/v1
kind: Bundle
metadata: {name: shop}
spec:
  includes:
    - {name: shop, git: {url: ./shop}}
---
apiVersion: sheaf.dev/v1
kind: Consumer
metadata: {name: dev}
spec:
  bundleRef: {name: shop}
  target: {directory: {path: dev}}
---
apiVersion: sheaf.dev/v1
kind: Consumer
metadata: {name: staging}
spec:
  bundleRef: {name: shop}
  dependsOn: [{name: dev}]
  dwell: 3s
  target: {directory: {path: staging}}
---
apiVersion: sheaf.dev/v1
kind: Consumer
metadata: {name: prod}
spec:
  bundleRef: {name: shop}
  dependsOn: [{name: staging, soak: 3s}]
  approval: Manual
  target: {directory: {path: prod}}
