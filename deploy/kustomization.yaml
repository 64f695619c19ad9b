# One server, with SQLite and its artifacts on a volume. replicas/ has several.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [base]
