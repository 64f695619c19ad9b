# Three replicas on PostgreSQL and S3. They need the Secrets sheaf-storage and sheaf-key; see docs/replicas.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: flux-system
resources:
  - ../base
  - budget.yaml
patches:
  - target: {kind: Deployment, name: sheaf}
    path: server.yaml
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: sheaf, namespace: flux-system}
