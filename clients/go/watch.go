package sheaf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// WatchOptions says what to watch, and from where.
type WatchOptions struct {
	// Namespace limits the watch to one namespace. Empty means all.
	Namespace string
	// After is the cursor of an earlier Update or list. Empty means to begin with a list.
	After string
	// Known names the objects that the caller already holds, so that a list can tell which of
	// them have vanished. Those outside Namespace are ignored.
	Known []Key
}

// Update is one step of a watch: a list, an event, or neither if only the cursor has moved.
type Update[T any] struct {
	// Cursor resumes the watch after this Update. Save it once the Update is handled.
	Cursor string
	// Listed says that Items holds every object there is. Replace what you hold with it.
	Listed bool
	Items  []T
	// Vanished names the objects that were known, and are not in Items.
	Vanished []Key
	// Event is one change, or nil.
	Event *Event
}

// WatchBundles lists the Bundles and then yields each change, in order, with none lost or
// repeated. It resumes after a broken or silent connection. If the server no longer has the
// events that were missed, it lists again.
//
// An error comes with an empty Update and does not end the watch, which pauses and tries again.
// The watch ends when ctx does or the loop is left. It runs in the caller's goroutine.
func (c *Client) WatchBundles(ctx context.Context, options WatchOptions) iter.Seq2[Update[Bundle], error] {
	return watch[Bundle](ctx, c, options)
}

// WatchConsumers is [Client.WatchBundles] for Consumers.
func (c *Client) WatchConsumers(ctx context.Context, options WatchOptions) iter.Seq2[Update[Consumer], error] {
	return watch[Consumer](ctx, c, options)
}

// errLeft says that the caller has left its loop.
var errLeft = errors.New("left the watch")

type watcher[T object] struct {
	client    *Client
	namespace string
	yield     func(Update[T], error) bool
	// cursor is empty while a list is due.
	cursor  string
	known   map[Key]bool
	backoff backoff
}

func watch[T object](ctx context.Context, c *Client, options WatchOptions) iter.Seq2[Update[T], error] {
	return func(yield func(Update[T], error) bool) {
		w := watcher[T]{client: c, namespace: options.Namespace, yield: yield, cursor: options.After, known: map[Key]bool{}}
		for _, key := range options.Known {
			if w.namespace == "" || w.namespace == key.Namespace {
				w.known[key] = true
			}
		}
		w.run(ctx)
	}
}

func (w *watcher[T]) run(ctx context.Context) {
	for {
		var err error
		if w.cursor == "" {
			err = w.list(ctx)
		}
		if err == nil {
			if err = w.follow(ctx); err != nil {
				err = fmt.Errorf("sheaf: follow %ss: %w", kindOf[T](), err)
			}
		}
		if errors.Is(err, errLeft) || ctx.Err() != nil {
			return
		}
		isGone := statusOf(err) == http.StatusGone && w.cursor != ""
		if isGone || errors.Is(err, errUnreadable) {
			w.cursor = ""
		}
		if err != nil && !isGone && !w.yield(Update[T]{}, err) {
			return
		}
		if !w.backoff.wait(ctx, err) {
			return
		}
	}
}

func (w *watcher[T]) list(ctx context.Context) error {
	items, cursor, err := list[T](ctx, w.client, w.namespace)
	if err != nil {
		return err
	}
	missing := w.known
	w.known = make(map[Key]bool, len(items))
	for _, item := range items {
		w.known[item.key()] = true
		delete(missing, item.key())
	}
	vanished := slices.SortedFunc(maps.Keys(missing), func(a, b Key) int { return cmp.Compare(a.String(), b.String()) })
	return w.deliver(ctx, Update[T]{Cursor: cursor, Listed: true, Items: items, Vanished: vanished})
}

// follow reads one connection. It returns nil if the server ends it, as a replica does that stops.
func (w *watcher[T]) follow(ctx context.Context) error {
	query := url.Values{"after": {w.cursor}, "type": {typePrefix(kindOf[T]()) + "*"}}
	if w.namespace != "" {
		query.Set("namespace", w.namespace)
	}
	stream, err := w.client.open(ctx, &w.client.streams, reading("/v1/events?"+query.Encode()), "text/event-stream")
	if err != nil {
		return err
	}
	defer stream.Close()
	opened := time.Now()
	for frame, err := range frames(stream) {
		if err != nil {
			return err
		}
		event, err := frame.event(kindOf[T]())
		if err != nil {
			return err
		}
		// A server that has lost its store still greets, so a greeting alone proves nothing.
		if frame.id != "" || time.Since(opened) > 10*time.Second {
			w.backoff = backoff{}
		}
		switch {
		case event == nil && frame.id == "":
			continue
		case event == nil:
		case event.Type == Deleted:
			delete(w.known, event.Key)
		default:
			w.known[event.Key] = true
		}
		if err := w.deliver(ctx, Update[T]{Cursor: cmp.Or(frame.id, w.cursor), Event: event}); err != nil {
			return err
		}
	}
	return nil
}

func (w *watcher[T]) deliver(ctx context.Context, update Update[T]) error {
	w.cursor = update.Cursor
	if ctx.Err() != nil || !w.yield(update, nil) {
		return errLeft
	}
	return nil
}
