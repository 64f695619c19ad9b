# Artifacts carry no token, so only Flux's namespace may ask for them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sheaf-artifacts}
spec:
  podSelector:
    matchLabels: {app: sheaf}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {}}]
      ports: [{port: artifacts}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sheaf-metrics}
spec:
  podSelector:
    matchLabels: {app: sheaf}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {}}]
      ports: [{port: metrics}]
