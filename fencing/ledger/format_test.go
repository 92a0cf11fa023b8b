package ledger

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gpufence/gpufence/fencing"
)

// released is a store that every later version must open. It is never to be changed: a new format gets a folder of its own.
const released = "testdata/format-1"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEveryFieldOfAReleasedStoreIsRead(t *testing.T) {
	ops := map[Op]bool{}
	for pattern, into := range map[string]func() any{"ledger/*": func() any { return &Record{} }, "marks/*/*/*": func() any { return &marker{} }} {
		paths, err := filepath.Glob(filepath.Join(released, pattern))
		if err != nil || len(paths) == 0 {
			t.Fatalf("%s: %v, %v", pattern, paths, err)
		}
		for _, path := range paths {
			data, err := os.ReadFile(path)
			value := into()
			must(t, errors.Join(err, json.Unmarshal(data, value)))
			if again, _ := json.Marshal(value); string(again)+"\n" != string(data) {
				t.Errorf("%s is read as\n%s", path, again)
			}
			if record, ok := value.(*Record); ok {
				ops[record.Op] = true
			}
		}
	}
	if len(ops) != 9 {
		t.Errorf("the store shows only %v", ops)
	}
}

func TestAJobGoesOnFromAReleasedStore(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	must(t, os.CopyFS(dir, os.DirFS(released)))
	l, err := At(ctx, dir)
	must(t, err)
	old, err := l.Verify(ctx)
	must(t, err)
	if _, err := l.Begin(ctx, Seat{Token: old.Token}, "step-9"); !errors.Is(err, fencing.ErrStale) {
		t.Fatalf("the sealed token got %v", err)
	}

	seat := Seat{Token: fencing.Token{Attempt: old.Token.Attempt + 1}}
	head, err := l.Open(ctx, Attempt{Token: seat.Token, Fence: "research/llama-v2"})
	must(t, err)
	resume, _ := head.ResumePoint()
	if shard, err := os.ReadFile(filepath.Join(l.Folder(resume), "shard-1")); err != nil || string(shard) != "step-3\n" {
		t.Fatalf("it resumes from %+v: %q, %v", resume, shard, err)
	}
	folder, err := l.Begin(ctx, seat, "step-4")
	must(t, errors.Join(err, os.WriteFile(filepath.Join(folder, "shard-0"), nil, 0o644)))
	_, commitErr := l.Commit(ctx, seat, "step-4", CommitOptions{})
	_, pruneErr := l.Prune(ctx, seat.Token, 1)
	head, err = l.Verify(ctx)
	must(t, errors.Join(commitErr, pruneErr, err))
	var names []string
	for _, c := range head.Checkpoints {
		names = append(names, c.Name)
	}
	if got := strings.Join(names, " "); got != "step-2 step-3 step-4" {
		t.Fatalf("the pinned one, the resume point and the new one should be left, not %s", got)
	}
}

func FuzzARecordThatIsReadCanBeBuiltOn(f *testing.F) {
	paths, _ := filepath.Glob(released + "/ledger/*")
	for i, path := range paths {
		data, err := os.ReadFile(path)
		must(f, err)
		f.Add(data, uint16(i))
	}
	f.Fuzz(func(t *testing.T, data []byte, previous uint16) {
		head, err := decodeRecord(data, int64(previous)+1)
		if err != nil {
			return
		}
		for _, c := range head.Checkpoints {
			if key := dataKey(c.Token, c.Name); c.Imported == "" && (!fs.ValidPath(key) || strings.Count(key, "/") != 2) {
				t.Fatalf("a checkpoint lies at %q", key)
			}
		}
		for _, rule := range []func() (Record, error){
			func() (Record, error) {
				return head.open(Attempt{Token: fencing.Token{Attempt: min(head.Token.Attempt+1, fencing.MaxAttempt)}})
			},
			func() (Record, error) { return head.commit(Checkpoint{Name: "next", Token: head.Token}) },
			func() (Record, error) { return head.retire(head.Token, 1) },
		} {
			if next, err := rule(); err == nil {
				must(t, next.validate(head.Index+1))
			}
		}
	})
}
