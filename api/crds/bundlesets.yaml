# Generated from src/model; do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bundlesets.sheaf.dev
spec:
  group: sheaf.dev
  names:
    categories:
    - sheaf
    kind: BundleSet
    listKind: BundleSetList
    plural: bundlesets
    singular: bundleset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.directories
      name: Directories
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Status
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          Makes a Bundle, and perhaps a Consumer, for each directory that matches a
          pattern.
        properties:
          apiVersion:
            description: "`sheaf.dev/v1`."
            type: string
          kind:
            description: "`BundleSet`."
            type: string
          metadata:
            type: object
          spec:
            description: Where to look, and what to make.
            properties:
              bundle:
                description: >-
                  The Bundle to make for each directory. Captures, and `{path}` for the
                  directory, are filled in in any text.
                properties:
                  metadata:
                    description: Must have a name that differs for each directory.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Free-form annotations.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Free-form labels.
                        type: object
                      name:
                        description: Such as `{app}-{env}`, in quotes.
                        type: string
                    required:
                    - name
                    type: object
                  name:
                    description: >-
                      Look for the directories in this Bundle, in place of `git` or `flux`. A
                      member's name is in `metadata`.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                  namespace:
                    description: The namespace of that Bundle, if it is another.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  spec:
                    description: What each member builds.
                    properties:
                      includes:
                        description: The sources of the files, in order.
                        items:
                          description: One source of files, and where they go. Has exactly one source.
                          properties:
                            bundle:
                              description: Take the files from another Bundle.
                              properties:
                                name:
                                  description: The object's name.
                                  type: string
                                namespace:
                                  description: >-
                                    Defaults to the referring object's namespace. Any other must list that one in
                                    `shareWith`.
                                  type: string
                              required:
                              - name
                              type: object
                            flux:
                              description: Take the files from the artifact of a Flux source in this namespace.
                              properties:
                                kind:
                                  description: The source's kind.
                                  enum:
                                  - GitRepository
                                  - OCIRepository
                                  - Bucket
                                  - HelmChart
                                  - ExternalArtifact
                                  type: string
                                name:
                                  description: The source's name.
                                  type: string
                              required:
                              - kind
                              - name
                              type: object
                            fromPath:
                              description: A directory whose contents to take, or one file. Defaults to the source's root.
                              type: string
                            git:
                              description: Take the files from a Git repository.
                              properties:
                                lfs:
                                  description: "`false` takes Git LFS pointers as they are. Otherwise the selected files' objects are fetched."
                                  type: boolean
                                proxySecretRef:
                                  description: A Secret with a proxy's `address`, and perhaps its `username` and `password`.
                                  properties:
                                    name:
                                      description: The object's name.
                                      type: string
                                  required:
                                  - name
                                  type: object
                                recurseSubmodules:
                                  description: "`true` puts the files of submodules in their places, and `false` leaves them out. With neither, a submodule among the selected files is an error."
                                  type: boolean
                                ref:
                                  description: What to follow. Defaults to the remote's HEAD.
                                  properties:
                                    branch:
                                      description: A branch.
                                      type: string
                                    commit:
                                      description: A commit id of 40 hex digits.
                                      type: string
                                    name:
                                      description: A full ref, such as `refs/pull/7/head`.
                                      type: string
                                    semver:
                                      description: >-
                                        The tag with the highest version in this range, such as `1.x` or `>=1.2.0
                                        <2.0.0`.
                                      type: string
                                    tag:
                                      description: A tag.
                                      type: string
                                    tagPrefix:
                                      description: "With `semver`: what stands before the version in the tags to consider, such as `shop/`."
                                      type: string
                                  type: object
                                secretRef:
                                  description: A Secret with credentials, in Flux's format.
                                  properties:
                                    name:
                                      description: The object's name.
                                      type: string
                                  required:
                                  - name
                                  type: object
                                timeout:
                                  default: 1m
                                  description: How long one poll may take, its fetch included.
                                  maxLength: 64
                                  pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                                  type: string
                                url:
                                  description: The repository's address, or a local path where those are allowed.
                                  type: string
                                verify:
                                  description: Build only what a trusted key has signed.
                                  properties:
                                    mode:
                                      default: HEAD
                                      description: What must be signed. Defaults to `HEAD`.
                                      enum:
                                      - HEAD
                                      - head
                                      - Tag
                                      - TagAndHEAD
                                      type: string
                                    secretRef:
                                      description: "A Secret with public keys: SSH keys under names that end in `.sshpub`, armored OpenPGP keys under any other."
                                      properties:
                                        name:
                                          description: The object's name.
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - secretRef
                                  type: object
                              required:
                              - url
                              type: object
                            ignore:
                              description: Leave out what these gitignore lines match, relative to the source's root.
                              type: string
                            kustomize:
                              description: >-
                                Take only the files that building these directories reads. They are relative to
                                `fromPath`.
                              items:
                                type: string
                              type: array
                            name:
                              description: Names the include in statuses, events and errors. Unique in its Bundle.
                              type: string
                            onConflict:
                              description: What to do when an earlier include has a different file at the same path.
                              enum:
                              - Fail
                              - Overwrite
                              - Merge
                              type: string
                            optional:
                              description: A missing `fromPath` or an empty selection adds nothing, and is no error.
                              type: boolean
                            select:
                              description: >-
                                Take only what these gitignore patterns match, relative to `fromPath`. Each
                                must match.
                              items:
                                type: string
                              type: array
                            toPath:
                              description: "Where the files go. For one file: its new path, or a directory if it ends in `/`."
                              type: string
                            unpack:
                              description: The selected files are `.tar.gz` or `.tgz`; take their contents.
                              type: boolean
                          required:
                          - name
                          type: object
                        minItems: 1
                        type: array
                      interval:
                        default: 1m
                        description: How often to poll the remotes.
                        maxLength: 64
                        pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                        type: string
                      likeFlux:
                        description: Keep only the files that one of Flux's objects would. `sheaf import` sets this.
                        properties:
                          ignore:
                            description: As a GitRepository's `spec.ignore`.
                            type: string
                          kind:
                            description: The kind of object whose rules apply.
                            enum:
                            - GitRepository
                            - ArtifactGenerator
                            type: string
                        required:
                        - kind
                        type: object
                      origin:
                        description: >-
                          The include whose commit gets commit statuses. Defaults to the first that has
                          one.
                        type: string
                      pin:
                        description: A retained revision to serve instead of the newest.
                        type: string
                      shareWith:
                        description: Other namespaces that may refer to this Bundle, or `*` for all.
                        items:
                          type: string
                        type: array
                      suspend:
                        description: Keep serving the artifact, and build nothing.
                        type: boolean
                    required:
                    - includes
                    type: object
                required:
                - metadata
                - spec
                type: object
              consumer:
                description: The Consumer to make for each directory, in the same way.
                properties:
                  metadata:
                    description: The name defaults to that of the directory's Bundle.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: Free-form annotations.
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: Free-form labels.
                        type: object
                      name:
                        description: Such as `{app}-{env}`, in quotes.
                        type: string
                    type: object
                  spec:
                    description: "Its `bundleRef` defaults to the directory's Bundle. Absent: no Consumer is made."
                    properties:
                      agent:
                        default: default
                        description: The name of the agent that runs this Consumer.
                        type: string
                      approval:
                        description: Whether a new revision waits for a person.
                        enum:
                        - Automatic
                        - Manual
                        type: string
                      bundleRef:
                        description: The Bundle to apply. Only a `flux` target can do without.
                        properties:
                          name:
                            description: The object's name.
                            type: string
                          namespace:
                            description: >-
                              Defaults to the referring object's namespace. Any other must list that one in
                              `shareWith`.
                            type: string
                        required:
                        - name
                        type: object
                      deletionPolicy:
                        default: Delete
                        description: What becomes of the applied content when the Consumer is deleted.
                        enum:
                        - Delete
                        - Orphan
                        type: string
                      dependsOn:
                        description: The Consumers and Flux objects that must be current before this one runs.
                        items:
                          description: A Consumer, a Kustomization or a HelmRelease that must be current first.
                          properties:
                            kind:
                              description: Defaults to `Consumer`.
                              enum:
                              - Consumer
                              - Kustomization
                              - HelmRelease
                              type: string
                            name:
                              description: The dependency's name.
                              type: string
                            namespace:
                              description: >-
                                Defaults to this Consumer's namespace. A dependency in any other must list that
                                one in `shareWith`, or in the annotation `sheaf.dev/share-with` if it is Flux's.
                              type: string
                            once:
                              description: Satisfied for good once the dependency has ever been Ready.
                              type: boolean
                            requeueAfter:
                              description: How often to look again while waiting, should a wake-up be lost.
                              maxLength: 64
                              pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                              type: string
                            skipUnchanged:
                              description: Do not wait while the dependency's input is that of its last success.
                              type: boolean
                            soak:
                              description: >-
                                A new revision waits until the dependency has run it for this long, without
                                failure or replacement.
                              maxLength: 64
                              pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      dwell:
                        description: A new revision waits until the last success is this old.
                        maxLength: 64
                        pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                        type: string
                      interval:
                        default: 10m
                        description: How often to run the target when nothing changes.
                        maxLength: 64
                        pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                        type: string
                      path:
                        description: The directory of the artifact to apply. Defaults to the root.
                        type: string
                      pin:
                        description: A revision that it has applied before, to run instead of any newer one.
                        type: string
                      progressDeadline:
                        description: Raise Stalled when no success comes within this time, waiting included.
                        maxLength: 64
                        pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                        type: string
                      retries:
                        default: -1
                        description: How often to try again after a failure before stalling; -1 is for ever.
                        format: int32
                        minimum: -1
                        type: integer
                      retryInterval:
                        default: 30s
                        description: The pause after a failed attempt.
                        maxLength: 64
                        pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                        type: string
                      shareWith:
                        description: Other namespaces that may depend on this Consumer, or `*` for all.
                        items:
                          type: string
                        type: array
                      suspend:
                        description: Run nothing.
                        type: boolean
                      target:
                        description: Where the content goes.
                        properties:
                          command:
                            description: Run a program on the files.
                            properties:
                              args:
                                description: Arguments, passed as they are, without a shell.
                                items:
                                  type: string
                                type: array
                              name:
                                description: The name given to `--command`.
                                type: string
                            required:
                            - name
                            type: object
                          directory:
                            description: Keep a copy of the files on the agent's disk.
                            properties:
                              path:
                                description: The symlink's place under the agent's `--target-root`.
                                type: string
                            required:
                            - path
                            type: object
                          flux:
                            description: >-
                              Have Flux apply, through a Kustomization or a HelmRelease in the server's
                              cluster.
                            properties:
                              kind:
                                description: The object's kind.
                                enum:
                                - Kustomization
                                - HelmRelease
                                type: string
                              name:
                                description: The object's name.
                                type: string
                              serviceAccountName:
                                description: >-
                                  The ServiceAccount, in the Consumer's namespace, that must be allowed to patch
                                  the object. Defaults to the server's `--default-service-account`.
                                type: string
                            required:
                            - kind
                            - name
                            type: object
                          kubernetes:
                            description: Apply the manifests to the agent's cluster.
                            properties:
                              patches:
                                description: Patches to add to those of the kustomization.
                                items:
                                  description: A kustomize patch.
                                  properties:
                                    patch:
                                      description: A strategic merge patch or a JSON patch, as text.
                                      type: string
                                    target:
                                      description: The objects to patch. Defaults to the one that a strategic merge patch names.
                                      properties:
                                        annotationSelector:
                                          description: A selector on annotations.
                                          type: string
                                        group:
                                          description: The API group.
                                          type: string
                                        kind:
                                          description: The kind.
                                          type: string
                                        labelSelector:
                                          description: A selector on labels.
                                          type: string
                                        name:
                                          description: The name, as a regular expression.
                                          type: string
                                        namespace:
                                          description: The namespace.
                                          type: string
                                        version:
                                          description: The API version.
                                          type: string
                                      type: object
                                  required:
                                  - patch
                                  type: object
                                type: array
                              prune:
                                default: true
                                description: >-
                                  Delete the objects that are no longer rendered, and all of them when the
                                  Consumer is deleted.
                                type: boolean
                              serviceAccountName:
                                description: >-
                                  The ServiceAccount in the Consumer's namespace to act as. Defaults to the
                                  agent's `--default-service-account`.
                                type: string
                              targetNamespace:
                                description: Put every object in this namespace.
                                type: string
                              wait:
                                description: Succeed only once every object is healthy.
                                type: boolean
                            type: object
                        type: object
                      timeout:
                        default: 5m
                        description: How long one attempt may take.
                        maxLength: 64
                        pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                        type: string
                      values:
                        additionalProperties:
                          type: string
                        description: Values for the target. They win over `valuesFrom`.
                        type: object
                      valuesFrom:
                        description: ConfigMaps and Secrets with more values. A later one wins.
                        items:
                          description: An object in the Consumer's namespace whose keys become values.
                          properties:
                            kind:
                              description: The object's kind.
                              enum:
                              - ConfigMap
                              - Secret
                              type: string
                            name:
                              description: The object's name.
                              type: string
                            optional:
                              description: Go on without it when it is missing.
                              type: boolean
                          required:
                          - kind
                          - name
                          type: object
                        type: array
                      windows:
                        description: A new revision waits until one of these is open.
                        items:
                          description: A time of the week, by the clock on the wall.
                          properties:
                            days:
                              description: The days on which it opens. Defaults to every day.
                              items:
                                description: A day of the week.
                                enum:
                                - Mon
                                - Tue
                                - Wed
                                - Thu
                                - Fri
                                - Sat
                                - Sun
                                type: string
                              type: array
                            from:
                              description: When it opens, as `09:00`.
                              type: string
                            timeZone:
                              description: A name such as `Europe/Berlin`. Defaults to UTC.
                              type: string
                            to:
                              description: >-
                                When it closes. A time before `from` is on the next day, and `24:00` is the end
                                of the day.
                              type: string
                          required:
                          - from
                          - to
                          type: object
                        type: array
                    required:
                    - target
                    type: object
                type: object
              deletionPolicy:
                default: Orphan
                description: What becomes of the members when the set is deleted.
                enum:
                - Delete
                - Orphan
                type: string
              directories:
                description: >-
                  Patterns such as `apps/{app}/{env}`. A capture, or `*`, stands for the name of
                  one directory.
                items:
                  maxLength: 1024
                  not:
                    pattern: \.\./|(^|/)\.\.$|[\\\x00]|[^/]{256}
                  type: string
                maxItems: 256
                minItems: 1
                type: array
              exclude:
                description: Leave out the directories that these gitignore patterns match.
                items:
                  not:
                    pattern: ^#|\n|^[\t-\r\x85\pZ]*$|(?m)^(!|([^#\n][^\n]*)?/)?\.\.(/|[ \r]*$)
                  type: string
                maxItems: 256
                type: array
              flux:
                description: Look in the artifact of a Flux source in this namespace.
                properties:
                  kind:
                    description: The source's kind.
                    enum:
                    - GitRepository
                    - OCIRepository
                    - Bucket
                    - HelmChart
                    - ExternalArtifact
                    type: string
                  name:
                    description: The source's name.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                required:
                - kind
                - name
                type: object
              git:
                description: Look in a Git repository.
                properties:
                  lfs:
                    description: "`false` takes Git LFS pointers as they are. Otherwise the selected files' objects are fetched."
                    type: boolean
                  proxySecretRef:
                    description: A Secret with a proxy's `address`, and perhaps its `username` and `password`.
                    properties:
                      name:
                        description: The object's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  recurseSubmodules:
                    description: "`true` puts the files of submodules in their places, and `false` leaves them out. With neither, a submodule among the selected files is an error."
                    type: boolean
                  ref:
                    description: What to follow. Defaults to the remote's HEAD.
                    properties:
                      branch:
                        description: A branch.
                        type: string
                      commit:
                        description: A commit id of 40 hex digits.
                        pattern: ^[0-9a-fA-F]{40}$
                        type: string
                      name:
                        description: A full ref, such as `refs/pull/7/head`.
                        pattern: ^(HEAD|refs/.+)$
                        type: string
                      semver:
                        description: >-
                          The tag with the highest version in this range, such as `1.x` or `>=1.2.0
                          <2.0.0`.
                        type: string
                      tag:
                        description: A tag.
                        type: string
                      tagPrefix:
                        description: "With `semver`: what stands before the version in the tags to consider, such as `shop/`."
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: takes one way to name a commit; only commit and branch go together
                      rule: "[has(self.branch) || has(self.commit), has(self.tag), has(self.name), has(self.semver)].exists_one(given, given) || ![has(self.branch) || has(self.commit), has(self.tag), has(self.name), has(self.semver)].exists(given, given)"
                  secretRef:
                    description: A Secret with credentials, in Flux's format.
                    properties:
                      name:
                        description: The object's name.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                    required:
                    - name
                    type: object
                  timeout:
                    default: 1m
                    description: How long one poll may take, its fetch included.
                    maxLength: 64
                    pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                    type: string
                    x-kubernetes-validations:
                    - message: must be at least 1ms
                      rule: duration(self) >= duration('1ms')
                  url:
                    description: The repository's address, or a local path where those are allowed.
                    maxLength: 1024
                    minLength: 1
                    type: string
                    x-kubernetes-validations:
                    - message: holds a password; move it to a Secret and name that in secretRef
                      rule: "!self.matches('://[^/]*:[^/]*@')"
                  verify:
                    description: Build only what a trusted key has signed.
                    properties:
                      mode:
                        default: HEAD
                        description: What must be signed. Defaults to `HEAD`.
                        enum:
                        - HEAD
                        - head
                        - Tag
                        - TagAndHEAD
                        type: string
                      secretRef:
                        description: "A Secret with public keys: SSH keys under names that end in `.sshpub`, armored OpenPGP keys under any other."
                        properties:
                          name:
                            description: The object's name.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                        required:
                        - name
                        type: object
                    required:
                    - secretRef
                    type: object
                required:
                - url
                type: object
              interval:
                default: 1m
                description: How often to poll the remote.
                maxLength: 64
                pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1ms
                  rule: duration(self) >= duration('1ms')
              suspend:
                description: Make, change and remove no member. The members themselves go on.
                type: boolean
            required:
            - bundle
            - directories
            type: object
            x-kubernetes-validations:
            - message: needs exactly one of git, flux and bundle.name
              rule: "[has(self.git), has(self.flux), has(self.bundle.name)].exists_one(given, given)"
          status:
            default:
              observedGeneration: -1
            description: What was found and made. Set by the server.
            properties:
              conditions:
                description: Ready, Reconciling, Stalled, FetchFailed and DirectoriesSkipped.
                items:
                  description: One observation about an object, by the conventions of Kubernetes.
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: Why, for people.
                      type: string
                    observedGeneration:
                      description: The generation that it describes.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: What the condition is about.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              directories:
                description: How many directories match. Absent until the source has been read.
                format: int64
                minimum: 0
                type: integer
              lastHandledReconcileAt:
                description: The last `reconcile.fluxcd.io/requestedAt` annotation that was acted on.
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              removal:
                description: The members that no directory calls for any more, while they are there.
                properties:
                  approvedBy:
                    description: Who has approved it.
                    type: string
                  count:
                    description: How many members go. A directory's Bundle and Consumer count as one.
                    format: int64
                    minimum: 0
                    type: integer
                  hasSeveralSuspects:
                    description: There are more such directories.
                    type: boolean
                  held:
                    description: It waits for `sheaf approve`.
                    type: boolean
                  id:
                    description: >-
                      Stands for the spec and the directories that call for it. An approval holds
                      only for one id.
                    type: string
                  members:
                    description: The first 20, as `bundle/NAME` or `consumer/NAME`.
                    items:
                      type: string
                    type: array
                  of:
                    description: How many there were when the first of them was found to be gone.
                    format: int64
                    minimum: 0
                    type: integer
                  suspect:
                    description: >-
                      A directory that could not be used when they were found to be gone. They may
                      have been renamed to it.
                    type: string
                type: object
              skipped:
                description: >-
                  The first 100 directories whose members are not as the templates say, with the
                  reason for each.
                items:
                  description: A directory that a set passes over.
                  properties:
                    directory:
                      description: Its path in the source.
                      type: string
                    message:
                      description: The cause, and the fix.
                      type: string
                  required:
                  - directory
                  - message
                  type: object
                type: array
              skippedCount:
                description: How many there are in all.
                format: int64
                minimum: 0
                type: integer
              unwritten:
                description: How many members have yet to be created or changed.
                format: int64
                minimum: 0
                type: integer
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: the name is longer than 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
