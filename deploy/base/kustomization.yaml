apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# Beside Flux, whose network policies let in only its own namespace.
namespace: flux-system
resources:
  - ../../api/crds
  - rbac.yaml
  - server.yaml
  - network.yaml
labels:
  - pairs: {app.kubernetes.io/name: sheaf}
