package sheaf

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"
)

// Approval is someone's consent that a Consumer runs one revision.
type Approval struct {
	Revision string    `json:"revision"`
	By       string    `json:"by"`
	At       time.Time `json:"at"`
	Reason   string    `json:"reason"`
	// Overrides is true if it also sets soak, windows and dwell aside.
	Overrides bool `json:"overrides"`
}

// Run is one input that a Consumer was given, with all the attempts at it.
type Run struct {
	Number    int64     `json:"number"`
	Revision  string    `json:"revision"`
	StartedAt time.Time `json:"startedAt"`
	// Result is "Running", "Succeeded", "Failed" or "Superseded".
	Result string `json:"result"`
	// Approval is nil if it needed none.
	Approval *Approval `json:"approval"`
	// Pinned is true if a rollback chose it.
	Pinned bool `json:"pinned"`
}

// ApprovalRequest names what to approve.
type ApprovalRequest struct {
	// Revision is a revision or its start. If it is empty, the one that waits is approved.
	Revision string `json:"revision,omitempty"`
	// Now also overrides soak, windows and dwell, and needs a Reason.
	Now    bool   `json:"now,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// ApproveConsumer lets a Consumer run a revision once nothing else holds that back.
func (c *Client) ApproveConsumer(ctx context.Context, key Key, approval ApprovalRequest) (*Consumer, error) {
	return approve[Consumer](ctx, c, key, approval)
}

func approve[T object](ctx context.Context, c *Client, key Key, approval ApprovalRequest) (*T, error) {
	var approved T
	body, _ := json.Marshal(approval)
	route, err := routeOf[T](key)
	if err == nil {
		err = c.call(ctx, request{http.MethodPost, route + "/approve", bytes.NewReader(body)}, &approved)
	}
	if err != nil {
		return nil, fmt.Errorf("sheaf: approve %s: %w", key, err)
	}
	return &approved, nil
}
