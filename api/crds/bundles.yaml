# Generated from src/model; do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: bundles.sheaf.dev
spec:
  group: sheaf.dev
  names:
    categories:
    - sheaf
    kind: Bundle
    listKind: BundleList
    plural: bundles
    singular: bundle
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.artifact.revision
      name: Revision
      priority: 1
      type: string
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
          Composes its includes into one artifact, whose revision is a checksum of what
          they give.
        properties:
          apiVersion:
            description: "`sheaf.dev/v1`."
            type: string
          kind:
            description: "`Bundle`."
            type: string
          metadata:
            type: object
          spec:
            description: What to build.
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
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                        namespace:
                          description: >-
                            Defaults to the referring object's namespace. Any other must list that one in
                            `shareWith`.
                          maxLength: 63
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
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
                          maxLength: 253
                          pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                          type: string
                      required:
                      - kind
                      - name
                      type: object
                    fromPath:
                      description: A directory whose contents to take, or one file. Defaults to the source's root.
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must stay inside its root, without "..", a backslash or a name of more than 255
                          bytes
                        rule: "!self.matches(r'\\.\\./|(^|/)\\.\\.$|[\\\\\\x00]|[^/]{256}')"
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
                    ignore:
                      description: Leave out what these gitignore lines match, relative to the source's root.
                      not:
                        pattern: (?m)^(!|([^#\n][^\n]*)?/)?\.\.(/|[ \r]*$)
                      type: string
                    kustomize:
                      description: >-
                        Take only the files that building these directories reads. They are relative to
                        `fromPath`.
                      items:
                        maxLength: 1024
                        not:
                          pattern: \.\./|(^|/)\.\.$|[\\\x00]|[^/]{256}
                        type: string
                      maxItems: 256
                      type: array
                    name:
                      description: Names the include in statuses, events and errors. Unique in its Bundle.
                      maxLength: 253
                      pattern: ^[-A-Za-z0-9_.]+$
                      type: string
                    onConflict:
                      default: Fail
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
                        not:
                          pattern: ^#|\n|^[\t-\r\x85\pZ]*$|(?m)^(!|([^#\n][^\n]*)?/)?\.\.(/|[ \r]*$)
                        type: string
                      type: array
                    toPath:
                      description: "Where the files go. For one file: its new path, or a directory if it ends in `/`."
                      maxLength: 1024
                      type: string
                      x-kubernetes-validations:
                      - message: >-
                          must stay inside its root, without "..", a backslash or a name of more than 255
                          bytes
                        rule: "!self.matches(r'\\.\\./|(^|/)\\.\\.$|[\\\\\\x00]|[^/]{256}')"
                    unpack:
                      description: The selected files are `.tar.gz` or `.tgz`; take their contents.
                      type: boolean
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: needs exactly one of git, bundle, flux
                    rule: "[has(self.git), has(self.bundle), has(self.flux)].exists_one(given, given)"
                  - message: >-
                      select cannot go with kustomize, which selects the files; remove it, or use
                      ignore
                    rule: "!has(self.select) || size(self.select) == 0 || !has(self.kustomize) || size(self.kustomize) == 0 || (has(self.unpack) && self.unpack)"
                maxItems: 1024
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              interval:
                default: 1m
                description: How often to poll the remotes.
                maxLength: 64
                pattern: ^([0-9]+(\.[0-9]+)?(ns|us|µs|ms|s|m|h))+$
                type: string
                x-kubernetes-validations:
                - message: must be at least 1ms
                  rule: duration(self) >= duration('1ms')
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
                maxLength: 253
                type: string
              pin:
                description: A retained revision to serve instead of the newest.
                type: string
              shareWith:
                description: Other namespaces that may refer to this Bundle, or `*` for all.
                items:
                  maxLength: 63
                  pattern: ^\*$|^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                type: array
              suspend:
                description: Keep serving the artifact, and build nothing.
                type: boolean
            required:
            - includes
            type: object
            x-kubernetes-validations:
            - message: origin must name an include
              rule: "!has(self.origin) || self.includes.exists(i, i.name == self.origin)"
          status:
            default:
              observedGeneration: -1
            description: What was built. Set by the server.
            properties:
              artifact:
                description: The artifact being served.
                properties:
                  digest:
                    description: The checksum of the served bytes, as `sha256:<hex>`.
                    type: string
                  lastUpdateTime:
                    description: When it was built.
                    format: date-time
                    type: string
                  metadata:
                    additionalProperties:
                      type: string
                    description: >-
                      Holds the origin's commit under `org.opencontainers.image.revision`, and any
                      directories without a file as a JSON list under `sheaf.dev/empty-directories`.
                    type: object
                  path:
                    description: The URL's path below `/artifacts/`.
                    type: string
                  revision:
                    description: Identifies the content.
                    type: string
                  size:
                    description: The length in bytes.
                    format: int64
                    minimum: 0
                    type: integer
                  url:
                    description: Where to download it.
                    type: string
                required:
                - digest
                - lastUpdateTime
                - path
                - revision
                - url
                type: object
              blame:
                description: The include that the conditions complain of, if they are about one.
                properties:
                  include:
                    description: The include's name.
                    type: string
                  message:
                    description: What is wrong with it, for people.
                    type: string
                  object:
                    description: >-
                      The included Bundle or Flux source, or a Secret that is missing or unusable, as
                      `kind/namespace/name`. It is always one that the include names.
                    type: string
                required:
                - include
                - message
                type: object
              conditions:
                description: Ready, Reconciling, Stalled, FetchFailed and ArtifactOutdated.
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
              includes:
                description: What each include gave to that artifact.
                items:
                  description: What one include gave.
                  properties:
                    checksum:
                      description: The checksum of its files, as `sha256:<hex>`.
                      type: string
                    commit:
                      description: The commit at which this checksum was first seen, as `main@sha1:<id>`.
                      type: string
                    files:
                      description: How many files it gave.
                      format: int64
                      minimum: 0
                      type: integer
                    name:
                      description: The include's name.
                      type: string
                    notNarrowed:
                      description: Why it took all files in spite of `kustomize`.
                      type: string
                  required:
                  - checksum
                  - files
                  - name
                  type: object
                type: array
              lastHandledReconcileAt:
                description: The last `reconcile.fluxcd.io/requestedAt` annotation that was acted on.
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
