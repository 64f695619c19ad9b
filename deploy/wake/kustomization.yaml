# Has Sheaf wake the Kustomizations and HelmReleases of every namespace.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: [role.yaml, binding.yaml]
patches:
  - target: {kind: Deployment, name: sheaf}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--wake-flux=*"}
