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
# The API asks for a token, and listens here only with the component tls/.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sheaf-api}
spec:
  podSelector:
    matchLabels: {app: sheaf}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {}}]
      ports: [{port: api}]
---
# This port asks for no token, and the metrics name the objects of every namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: sheaf-metrics}
spec:
  podSelector:
    matchLabels: {app: sheaf}
  policyTypes: [Ingress]
  ingress:
    - from: [{namespaceSelector: {matchLabels: {metrics: enabled}}}]
      ports: [{port: metrics}]
