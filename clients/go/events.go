package sheaf

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"
)

const maxEvent = 16 << 20

// errUnreadable marks an event that would be no better on a second try.
var errUnreadable = errors.New("unreadable event")

// frame is one Server-Sent Event. A keep-alive has no data, and perhaps no id.
type frame struct {
	id   string
	data []byte
}

// frames yields whole frames only: the id of one that was cut off must not move the cursor.
func frames(stream io.Reader) iter.Seq2[frame, error] {
	return func(yield func(frame, error) bool) {
		errTooLong := fmt.Errorf("%w: it is larger than %d MiB", errUnreadable, maxEvent>>20)
		lines := bufio.NewScanner(stream)
		lines.Buffer(nil, maxEvent)
		var next frame
		for lines.Scan() {
			field, value, _ := bytes.Cut(lines.Bytes(), []byte(":"))
			value = bytes.TrimPrefix(value, []byte(" "))
			switch {
			case len(lines.Bytes()) == 0:
				if !yield(next, nil) {
					return
				}
				next = frame{}
			case string(field) == "id":
				next.id = string(value)
			case string(field) == "data":
				if len(next.data)+len(value) >= maxEvent {
					yield(frame{}, errTooLong)
					return
				}
				next.data = append(append(next.data, value...), '\n')
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(frame{}, errTooLong)
		} else if err != nil {
			yield(frame{}, err)
		}
	}
}

// event is nil for a keep-alive, and for a type that is not known for this kind.
func (f frame) event(kind string) (*Event, error) {
	if len(f.data) == 0 {
		return nil, nil
	}
	var envelope struct {
		Type    string          `json:"type"`
		Subject string          `json:"subject"`
		Time    time.Time       `json:"time"`
		Data    json.RawMessage `json:"data"`
	}
	if err := json.Unmarshal(f.data, &envelope); err != nil {
		return nil, fmt.Errorf("%w: %w", errUnreadable, err)
	}
	event := &Event{Type: EventType(strings.TrimPrefix(envelope.Type, typePrefix(kind))), Time: envelope.Time}
	switch event.Type {
	case Created, Updated, Deleted:
	case Revised:
		event.Revision = &Revision{}
		if err := json.Unmarshal(envelope.Data, event.Revision); err != nil {
			return nil, fmt.Errorf("%w: %w", errUnreadable, err)
		}
	default:
		return nil, nil
	}
	event.Key.Namespace, event.Key.Name, _ = strings.Cut(envelope.Subject, "/")
	if event.Key.Namespace == "" || event.Key.Name == "" {
		return nil, fmt.Errorf("%w: its subject is not namespace/name", errUnreadable)
	}
	return event, nil
}

func typePrefix(kind string) string { return "dev.sheaf." + kind + "." }
