- {op: replace, path: /spec/replicas, value: 3}
- op: replace
  path: /spec/strategy
  value:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
- op: add
  path: /spec/template/spec/topologySpreadConstraints
  value:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {app: sheaf}
- {op: add, path: /spec/template/spec/containers/0/envFrom, value: [{secretRef: {name: sheaf-storage}}]}
# The Service needs a moment to stop sending connections.
- {op: add, path: /spec/template/spec/containers/0/lifecycle, value: {preStop: {sleep: {seconds: 5}}}}
# The disk is only a cache.
- {op: test, path: /spec/template/spec/volumes/0/name, value: data}
- {op: replace, path: /spec/template/spec/volumes/0, value: {name: data, emptyDir: {}}}
- {op: add, path: /spec/template/spec/volumes/-, value: {name: key, secret: {secretName: sheaf-key}}}
- {op: add, path: /spec/template/spec/containers/0/volumeMounts/-, value: {name: key, mountPath: /key, readOnly: true}}
- {op: add, path: /spec/template/spec/containers/0/args/-, value: --secret-key-file=/key/key}
