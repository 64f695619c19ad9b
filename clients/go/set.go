package sheaf

import (
	"context"
	"iter"
)

// What a BundleSet writes on each of its members.
const (
	// BundleSetLabel holds the name of the set.
	BundleSetLabel = "sheaf.dev/bundleset"
	// DirectoryAnnotation holds the directory that the member was made for.
	DirectoryAnnotation = "sheaf.dev/directory"
)

// The reasons that only a BundleSet's conditions have.
const (
	// ReasonRemovalHeld says that Status.Removal waits for [Client.ApproveBundleSet].
	ReasonRemovalHeld = "RemovalHeld"
	// ReasonDirectoriesSkipped is also the type of its condition. Status.Skipped has the directories.
	ReasonDirectoriesSkipped = "DirectoriesSkipped"
)

// BundleSet makes a Bundle, and perhaps a Consumer, for each directory that matches a pattern.
type BundleSet struct {
	Metadata Metadata        `json:"metadata"`
	Spec     BundleSetSpec   `json:"spec"`
	Status   BundleSetStatus `json:"status"`
}

// Ready reports whether the set is Ready at its present generation. Its members may not be, and it
// may skip directories.
func (s BundleSet) Ready() bool { return isReady(s.Status.Conditions, s.Metadata.Generation) }

func (BundleSet) kind() string { return "bundleset" }
func (s BundleSet) key() Key   { return s.Metadata.Key() }

// BundleSetSpec is the part of a BundleSet's spec that says which members it has.
type BundleSetSpec struct {
	Suspend bool `json:"suspend"`
	// Directories has patterns such as "apps/{app}/{env}".
	Directories []string `json:"directories"`
	Exclude     []string `json:"exclude"`
	// DeletionPolicy is "Orphan" if the members outlast the set, or "Delete".
	DeletionPolicy string `json:"deletionPolicy"`
}

// BundleSetStatus is what a BundleSet has found and made.
type BundleSetStatus struct {
	ObservedGeneration int64       `json:"observedGeneration"`
	Conditions         []Condition `json:"conditions"`
	// Directories counts those that match. It is nil until the source has been read.
	Directories *int `json:"directories"`
	// Unwritten counts the members that have yet to be created or changed.
	Unwritten int `json:"unwritten"`
	// Skipped has the first 100 of SkippedCount directories.
	Skipped      []SkippedDirectory `json:"skipped"`
	SkippedCount int                `json:"skippedCount"`
	// Removal is nil unless there are members that no directory calls for any more.
	Removal *Removal `json:"removal"`
}

// SkippedDirectory is a directory that a set passes over.
type SkippedDirectory struct {
	Directory string `json:"directory"`
	// Message gives the cause and the fix.
	Message string `json:"message"`
}

// Removal describes the members that a set is to delete.
type Removal struct {
	// ID stands for the spec and the directories that call for it.
	ID string `json:"id"`
	// Count members go, out of Of. A directory's Bundle and Consumer count as one.
	Count int `json:"count"`
	Of    int `json:"of"`
	// Members has the first 20, as "bundle/NAME" or "consumer/NAME".
	Members []string `json:"members"`
	// Suspect is an unusable directory that they may have been renamed to, or is empty.
	Suspect string `json:"suspect"`
	// Held says that it waits for an approval.
	Held       bool   `json:"held"`
	ApprovedBy string `json:"approvedBy"`
}

// GetBundleSet reads one BundleSet. If there is none, the error matches [ErrNotFound].
func (c *Client) GetBundleSet(ctx context.Context, key Key) (*BundleSet, error) {
	return get[BundleSet](ctx, c, key)
}

// ListBundleSets is [Client.ListBundles] for BundleSets.
func (c *Client) ListBundleSets(ctx context.Context, namespace string) (items []BundleSet, cursor string, err error) {
	return list[BundleSet](ctx, c, namespace)
}

// WatchBundleSets is [Client.WatchBundles] for BundleSets.
func (c *Client) WatchBundleSets(ctx context.Context, options WatchOptions) iter.Seq2[Update[BundleSet], error] {
	return watch[BundleSet](ctx, c, options)
}

// ApproveBundleSet lets the held removal with this ID go ahead. If the set holds none or another,
// the error is a [StatusError] with [NothingToApprove].
func (c *Client) ApproveBundleSet(ctx context.Context, key Key, removalID string) (*BundleSet, error) {
	return approve[BundleSet](ctx, c, key, ApprovalRequest{Revision: removalID})
}
