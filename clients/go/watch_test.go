package sheaf_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	sheaf "sheaf.dev/go"
)

const eventStream = "text/event-stream"

type update = sheaf.Update[sheaf.Bundle]

func event(id, eventType string, key sheaf.Key) string {
	return fmt.Sprintf("id: %s\ndata: {\"type\": \"dev.sheaf.%s\", \"subject\": %q, \"new\": 1, \"data\": []}\n\n", id, eventType, key)
}

func stream(frames ...string) transport { return answer(200, eventStream, strings.Join(frames, "")) }

func emptyList(cursor string) transport {
	return answer(200, "application/json", fmt.Sprintf(`{"items": [], "cursor": %q}`, cursor))
}

func after(t *testing.T, cursor string, then transport) transport {
	return func(request *http.Request) (*http.Response, error) {
		equal(t, request.URL.Query().Get("after"), cursor)
		return then(request)
	}
}

func scripted(t *testing.T, steps ...transport) stepper[sheaf.Bundle] {
	client := clientWith(t, sheaf.Config{}, script(steps...))
	return step(t, client.WatchBundles(t.Context(), sheaf.WatchOptions{After: "1"}))
}

func TestKeepAlivesAndUnknownTypesMoveTheCursorButACutFrameDoesNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		whole := event("4", "bundle.updated", shop)
		watch := scripted(t,
			stream(": connected\n\n", ": keep-alive\r\nid: 2\r\n\r\n", event("3", "bundle.audited", shop), whole[:len(whole)-1]),
			after(t, "3", stream(whole)),
		)
		equal(t, watch.update(), update{Cursor: "2"})
		equal(t, watch.update(), update{Cursor: "3"})
		equal(t, watch.update(), update{Cursor: "4", Event: &sheaf.Event{Type: sheaf.Updated, Key: shop}})
	})
}

func TestSilenceIsNoticedAndKeepAlivesAreNotSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		watch := scripted(t, flowing(eventStream, func(w io.Writer) {
			for range 8 {
				time.Sleep(15 * time.Second)
				io.WriteString(w, ": keep-alive\n\n")
			}
		}), hanging, after(t, "1", stream("id: 2\n\n")))
		_, err := watch.next()
		failsWith(t, err, "nothing came")
		equal(t, time.Since(start), (8*15+45)*time.Second)
		_, err = watch.next()
		failsWith(t, err, "nothing came")
		equal(t, watch.update().Cursor, "2")
	})
}

func TestASlowCallerIsNotSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watch := scripted(t, flowing(eventStream, func(w io.Writer) {
			io.WriteString(w, "id: 2\n\n")
			io.WriteString(w, "id: 3\n\n")
		}))
		watch.update()
		time.Sleep(time.Hour)
		equal(t, watch.update().Cursor, "3")
	})
}

func TestWhatVanishedFollowsTheEventsAndSurvivesAFailedList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		watch := scripted(t,
			stream(event("2", "bundle.created", shop), event("3", "bundle.created", blog), event("4", "bundle.deleted", blog)),
			problem(410), problem(503), emptyList("9"), after(t, "9", problem(410)), emptyList("10"),
		)
		for range 3 {
			watch.update()
		}
		_, err := watch.next()
		failsWith(t, err, "503")
		equal(t, watch.update().Vanished, []sheaf.Key{shop})
		equal(t, watch.update(), update{Cursor: "10", Listed: true, Items: []sheaf.Bundle{}})
	})
}

func TestAnUnreadableEventIsReportedAndMadeGoodByAList(t *testing.T) {
	mebibyte := strings.Repeat("x", 1<<20)
	for _, frame := range []string{
		"id: 2\ndata: {\n\n",
		event("2", "bundle.revised", shop),
		event("2", "bundle.updated", sheaf.Key{}),
		"data: " + strings.Repeat(mebibyte, 17),
		strings.Repeat("data: "+mebibyte+"\n", 17),
	} {
		synctest.Test(t, func(t *testing.T) {
			watch := scripted(t, stream(frame), emptyList("9"))
			_, err := watch.next()
			failsWith(t, err, "unreadable event")
			equal(t, watch.update().Listed, true)
		})
	}
}

func TestARefusalIsReportedAndRetriedWhenTheServerSays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		watch := scripted(t, problem(401), problem(429, "Retry-After", "30"), after(t, "1", stream("id: 2\n\n")))
		for _, code := range []int{401, 429} {
			_, err := watch.next()
			var status *sheaf.StatusError
			equal(t, errors.As(err, &status), true)
			equal(t, []any{status.Code, status.Detail}, []any{code, "the cause"})
		}
		watch.update()
		equal(t, time.Since(start).Truncate(time.Second), 30*time.Second)
	})
}

func TestAFailingServerIsNotFloodedAndCancellingEndsTheWatch(t *testing.T) {
	for name, answerStream := range map[string]transport{
		"busy": problem(503), "gone": problem(410), "greets and hangs up": stream(": connected\n\n"),
	} {
		synctest.Test(t, func(t *testing.T) {
			start, pauses := time.Now(), map[time.Duration]bool{}
			last := start
			client := clientWith(t, sheaf.Config{}, func(request *http.Request) (*http.Response, error) {
				if request.URL.Path != "/v1/events" {
					return emptyList("1")(request)
				}
				pauses[time.Since(last)], last = true, time.Now()
				return answerStream(request)
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			for range client.WatchBundles(ctx, sheaf.WatchOptions{}) {
			}
			equal(t, time.Since(start), time.Minute)
			// Without jitter there would be only eight different pauses.
			if len(pauses) < 14 || len(pauses) > 26 {
				t.Errorf("%s: the pauses were %v", name, pauses)
			}
		})
	}
}

func TestCancellingEndsAnOpenStreamWithoutAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start, client := time.Now(), clientWith(t, sheaf.Config{}, flowing(eventStream, func(io.Writer) {}))
		for update, err := range client.WatchBundles(ctx, sheaf.WatchOptions{After: "1"}) {
			t.Fatal(update, err)
		}
		equal(t, time.Since(start), time.Second)
	})
}

func TestTheHTTPClientsTimeoutDoesNotCutAStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := flowing(eventStream, func(w io.Writer) {
			time.Sleep(20 * time.Second)
			io.WriteString(w, "id: 2\n\n")
		})
		client, err := sheaf.New(sheaf.Config{Server: "http://sheaf.test", HTTPClient: &http.Client{Transport: late, Timeout: time.Second}})
		must(t, err)
		equal(t, step(t, client.WatchBundles(t.Context(), sheaf.WatchOptions{After: "1"})).update().Cursor, "2")
	})
}
