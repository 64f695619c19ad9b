package sheaf

import (
	"encoding/json"
	"time"
)

// Key names an object. It converts to and from Kubernetes' types.NamespacedName.
type Key struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// String returns "namespace/name".
func (k Key) String() string { return k.Namespace + "/" + k.Name }

// Metadata is an object's identity.
type Metadata struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// UID tells this object from an earlier one of the same name.
	UID string `json:"uid"`
	// Generation counts the changes to the spec.
	Generation  int64             `json:"generation"`
	Labels      map[string]string `json:"labels"`
	Annotations map[string]string `json:"annotations"`
	// DeletionTimestamp is zero unless a deletion waits for clean-up.
	DeletionTimestamp time.Time `json:"deletionTimestamp,omitzero"`
}

// Key returns the object's namespace and name.
func (m Metadata) Key() Key { return Key{m.Namespace, m.Name} }

// Condition is one observation about an object, by the conventions of Kubernetes.
type Condition struct {
	Type string `json:"type"`
	// Status is "True", "False" or "Unknown".
	Status             string    `json:"status"`
	Reason             string    `json:"reason"`
	Message            string    `json:"message"`
	ObservedGeneration int64     `json:"observedGeneration"`
	LastTransitionTime time.Time `json:"lastTransitionTime"`
}

func isReady(conditions []Condition, generation int64) bool {
	for _, condition := range conditions {
		if condition.Type == "Ready" {
			return condition.Status == "True" && condition.ObservedGeneration == generation
		}
	}
	return false
}

// Bundle composes its includes into one artifact.
type Bundle struct {
	Metadata Metadata     `json:"metadata"`
	Spec     BundleSpec   `json:"spec"`
	Status   BundleStatus `json:"status"`
}

// Ready reports whether the Bundle is Ready at its present generation. One that is not may still
// serve its last good artifact.
func (b Bundle) Ready() bool { return isReady(b.Status.Conditions, b.Metadata.Generation) }

// BundleSpec is the part of a Bundle's spec that concerns those who use its artifact.
type BundleSpec struct {
	Suspend bool `json:"suspend"`
	// Pin is a retained revision that is served instead of the newest.
	Pin string `json:"pin"`
	// ShareWith lists the other namespaces that may refer to the Bundle, or "*" for all.
	ShareWith []string  `json:"shareWith"`
	Includes  []Include `json:"includes"`
}

// Include is the part of an include that says which files it takes, and where it puts them.
type Include struct {
	Name     string `json:"name"`
	FromPath string `json:"fromPath"`
	ToPath   string `json:"toPath"`
	// Kustomize narrows it to the files that building these directories reads.
	Kustomize []string `json:"kustomize"`
	// Unpack says that it takes the contents of archives.
	Unpack bool `json:"unpack"`
}

// BundleStatus is what a Bundle serves, and how it fares.
type BundleStatus struct {
	ObservedGeneration int64       `json:"observedGeneration"`
	Conditions         []Condition `json:"conditions"`
	// Blame is nil unless the conditions complain of one include.
	Blame *Blame `json:"blame"`
	// Artifact is nil while there is nothing to serve.
	Artifact *Artifact       `json:"artifact"`
	Includes []IncludeStatus `json:"includes"`
}

// Blame is the include that a Bundle's conditions complain of.
type Blame struct {
	Include string `json:"include"`
	// Object is the included Bundle or Flux source, or an unusable Secret, as "kind/namespace/name".
	// It is empty if the repository is at fault.
	Object  string `json:"object"`
	Message string `json:"message"`
}

// Artifact is a tar.gz that can be downloaded.
type Artifact struct {
	// Revision identifies the content.
	Revision string `json:"revision"`
	// Digest is the checksum of the archive, as "sha256:<hex>".
	Digest string `json:"digest"`
	URL    string `json:"url"`
	// Size is the archive's length in bytes, or zero if that is not known.
	Size           int64     `json:"size"`
	LastUpdateTime time.Time `json:"lastUpdateTime"`
	// Metadata holds the origin's commit under "org.opencontainers.image.revision".
	Metadata map[string]string `json:"metadata"`
}

// IncludeStatus is what one include gave to an artifact.
type IncludeStatus struct {
	Name     string `json:"name"`
	Checksum string `json:"checksum"`
	Files    int    `json:"files"`
	// Commit is where this checksum was first seen, as "main@sha1:<id>".
	Commit string `json:"commit"`
	// NotNarrowed says why it took all files in spite of Kustomize, or is empty.
	NotNarrowed string `json:"notNarrowed"`
}

// Consumer applies a Bundle's artifact to a target, or has Flux apply.
type Consumer struct {
	Metadata Metadata       `json:"metadata"`
	Spec     ConsumerSpec   `json:"spec"`
	Status   ConsumerStatus `json:"status"`
}

// Ready reports whether the Consumer is Ready at its present generation. To learn whether it has
// caught up with its Bundle, compare Status.LastAppliedRevision as well.
func (c Consumer) Ready() bool { return isReady(c.Status.Conditions, c.Metadata.Generation) }

// ConsumerSpec is the part of a Consumer's spec that places it in the graph. An empty namespace in
// BundleRef or DependsOn means the Consumer's own.
type ConsumerSpec struct {
	// BundleRef is zero if the Consumer has no Bundle, which only a flux target allows.
	BundleRef Key `json:"bundleRef"`
	// DependsOn names Consumers only.
	DependsOn []Key `json:"dependsOn"`
	// DependsOnFlux has the other entries of spec.dependsOn.
	DependsOnFlux []FluxRef `json:"dependsOnFlux,omitempty"`
	// FluxTarget is nil unless the target is one of Flux's objects.
	FluxTarget *FluxRef `json:"fluxTarget,omitempty"`
	Path       string   `json:"path"`
	Agent      string   `json:"agent"`
	Suspend    bool     `json:"suspend"`
	// Pin is the revision that it was rolled back to, or is empty.
	Pin string `json:"pin,omitempty"`
}

// FluxRef names one of Flux's objects. An empty namespace means the Consumer's own.
type FluxRef struct {
	// Kind is "Kustomization" or "HelmRelease".
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// UnmarshalJSON sorts the entries of spec.dependsOn by kind, so that none is taken for a Consumer
// of the same name.
func (s *ConsumerSpec) UnmarshalJSON(data []byte) error {
	type plain ConsumerSpec
	var read struct {
		plain
		DependsOn []FluxRef `json:"dependsOn"`
		Target    struct {
			Flux *FluxRef `json:"flux"`
		} `json:"target"`
	}
	if err := json.Unmarshal(data, &read); err != nil {
		return err
	}
	*s = ConsumerSpec(read.plain)
	if read.Target.Flux != nil {
		s.FluxTarget = read.Target.Flux
	}
	for _, entry := range read.DependsOn {
		if entry.Kind == "" || entry.Kind == "Consumer" {
			s.DependsOn = append(s.DependsOn, Key{entry.Namespace, entry.Name})
		} else {
			s.DependsOnFlux = append(s.DependsOnFlux, entry)
		}
	}
	return nil
}

// ConsumerStatus is what a Consumer has applied, and how it fares.
type ConsumerStatus struct {
	ObservedGeneration    int64       `json:"observedGeneration"`
	Conditions            []Condition `json:"conditions"`
	LastAppliedRevision   string      `json:"lastAppliedRevision"`
	LastAttemptedRevision string      `json:"lastAttemptedRevision"`
	// Failures counts the failed attempts since the last success, new input or reconcile request.
	Failures int `json:"failures"`
	// WaitingFor is nil unless the server holds back its next run.
	WaitingFor *Wait `json:"waitingFor"`
	// Activity is "Queued" or "Working" while its agent attends to a change that the conditions do not show yet.
	Activity string `json:"activity"`
	// AgentWaitsFor is what its agent waits for besides, as "kind/namespace/name", or is empty.
	AgentWaitsFor string `json:"agentWaitsFor"`
	// Approvals are those of revisions that it has yet to run.
	Approvals []Approval `json:"approvals"`
	// History has the last inputs that it was given, newest first.
	History []Run `json:"history"`
}

// Wait is what stands in the way of a Consumer's next run.
type Wait struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Object is what is waited for, as "kind/namespace/name".
	Object string `json:"object"`
	// Revision is the one that waits, if the wait is about one.
	Revision string `json:"revision"`
	// Until is zero unless the wait ends by itself.
	Until time.Time `json:"until"`
}

// EventType says what happened to an object.
type EventType string

// A watch passes over events of any other type.
const (
	Created EventType = "created"
	Updated EventType = "updated"
	Deleted EventType = "deleted"
	// Revised takes the place of Updated when a Bundle serves a new revision.
	Revised EventType = "revised"
)

// Event is one stored change to one object. Read the object for its present state.
type Event struct {
	Type EventType
	Key  Key
	Time time.Time
	// Revision is nil unless Type is Revised.
	Revision *Revision
}

// Revision describes what a Bundle has begun to serve.
type Revision struct {
	Revision         string `json:"revision"`
	PreviousRevision string `json:"previousRevision"`
	Digest           string `json:"digest"`
	URL              string `json:"url"`
	// Changed lists the leaf includes that moved.
	Changed []Change `json:"changed"`
}

// Change is one leaf include that was added, changed or removed.
type Change struct {
	// Name is its path through the Bundles, such as "base/app".
	Name string `json:"name"`
	// Checksum is empty if it was removed, and PreviousChecksum if it was added.
	Checksum         string `json:"checksum"`
	PreviousChecksum string `json:"previousChecksum"`
	Commit           string `json:"commit"`
	PreviousCommit   string `json:"previousCommit"`
	// Message is the first line of the new commit's message.
	Message string `json:"message"`
}
