# Opens the API to the cluster, over TLS, with the certificate in the kubernetes.io/tls Secret `sheaf-tls`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: sheaf}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--listen=0.0.0.0:7480"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --tls-cert-file=/tls/tls.crt}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --tls-key-file=/tls/tls.key}
      - {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: tls, mountPath: /tls, readOnly: true}}
      - {op: add, path: /spec/template/spec/volumes/-, value: {name: tls, secret: {secretName: sheaf-tls}}}
