//go:build compat

package compat

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gpufence/gpufence/e2e/internal/rig"
)

// store is a checkpoint store, with room beside it for stages and imports.
type store struct {
	t   *testing.T
	dir string
	// round counts the calls of writeEverything.
	round int
}

func (s *store) path() string { return filepath.Join(s.dir, "store") }

func (s *store) checkpoint(v *version, args ...string) string {
	s.t.Helper()
	return output(s.t, slices.Concat([]string{v.cli(), "checkpoint", "--store", s.path()}, args)...)
}

func token(attempt int) string { return fmt.Sprintf("a%d-t1-%016x", attempt, attempt) }

// save writes and commits one seat's part of a checkpoint, in the environment that a runner would give it.
func (s *store) save(v *version, attempt, rank int, name string, env ...string) {
	s.t.Helper()
	seat := slices.Concat([]string{"env", "GPUFENCE_TOKEN=" + token(attempt), fmt.Sprint("GPUFENCE_RANK=", rank)}, env,
		[]string{"GPUFENCE_STORE=" + s.path(), v.cli(), "checkpoint"})
	shard := fmt.Sprint("shard-", rank)
	folder := output(s.t, append(seat, "begin", name)...)
	writeFile(s.t, filepath.Join(folder, shard), name+" of "+shard)
	if rank == 0 {
		writeFile(s.t, filepath.Join(folder, "meta/data"), "a file that no seat names")
	}
	output(s.t, append(seat, "commit", name, shard)...)
}

// writeEverything has v finish the save that the last round left open, and then do every operation.
// It leaves a pin, an import and a rolled-back checkpoint in place, and a save that only rank 0 has finished.
func (s *store) writeEverything(v *version) {
	s.t.Helper()
	s.round++
	first, second := 2*s.round-1, 2*s.round
	name := func(word string) string { return fmt.Sprint(word, "-", s.round) }
	fence, stage := "jobs/"+name("llama"), filepath.Join(s.dir, name("stage"))
	if s.round > 1 {
		s.save(v, first-1, 1, "unfinished")
		s.checkpoint(v, "adopt", "jobs/"+name("first"))
	}

	s.checkpoint(v, "open", "--token", token(first), "--size", "2", "--fence", "jobs/"+name("first"))
	for rank := range 2 {
		s.save(v, first, rank, name("pruned"))
		s.save(v, first, rank, name("summed"), "GPUFENCE_CHECKSUMS=true")
		s.save(v, first, rank, name("staged"), fmt.Sprint("GPUFENCE_STAGE=", stage, "-", rank))
		s.save(v, first, rank, name("undone"))
	}
	s.checkpoint(v, "begin", "abandoned", "--token", token(first))
	s.checkpoint(v, "pin", name("summed"), "--by", "evaluation")
	s.checkpoint(v, "pin", name("summed"), "--by", "export")
	s.checkpoint(v, "unpin", name("summed"), "--by", "export")
	s.checkpoint(v, "prune", "--keep", "2", "--token", token(first))
	for _, folder := range []string{name("imported"), name("forgotten")} {
		writeFile(s.t, filepath.Join(s.dir, folder, "weights"), folder)
		s.checkpoint(v, "import", filepath.Join(s.dir, folder))
	}
	s.checkpoint(v, "import", "--forget", name("forgotten"))
	s.checkpoint(v, "rollback", name("staged"))
	s.checkpoint(v, "adopt", fence)

	s.checkpoint(v, "open", "--token", token(second), "--size", "2", "--fence", fence)
	s.save(v, second, 0, "unfinished")
}

// writeFormat2 has v do the operations that came with that format, and leaves the store as a round of writeEverything does.
func (s *store) writeFormat2(v *version) {
	s.t.Helper()
	s.checkpoint(releases[0], "open", "--token", token(1))
	s.checkpoint(v, "upgrade", "--force")
	s.save(v, 1, 0, "step-10", "GPUFENCE_KEEP_EVERY=10")
	s.save(v, 1, 0, "export")
	s.save(v, 1, 0, "damaged")
	writeFile(s.t, filepath.Join(s.checkpoint(v, "latest"), "shard-0"), "cut")

	// Only a runner chooses a snapshot. It also finds the damage.
	w := newWorld(s.t).as(v)
	w.StartCoordinator()
	w.AddHost("gpu-a")
	job := w.NewJob("llama")
	job.Store = s.path()
	w.expectExit(job.Run(job.AddPod("worker", "gpu-a"), "--snapshots", s.t.TempDir(), "--", "true"), 0)

	s.round = 2
	s.checkpoint(v, "open", "--token", token(2*s.round), "--size", "2")
	s.save(v, 2*s.round, 0, "unfinished")
}

// read returns what v makes of the store: its listing, its verdict, the resume point, and the bytes of a download.
func (s *store) read(v *version) facts {
	s.t.Helper()
	f := factsOf("list", decode(s.t, s.checkpoint(v, "list", "-o", "json")))
	s.checkpoint(v, "verify")
	f.addf("the latest is %s", s.checkpoint(v, "latest"))
	open := []string{"open", "--token", token(2 * s.round), "--size", "2"}
	f.addf("the resume point is %s", s.checkpoint(v, open...))
	downloaded := s.checkpoint(v, append(open, "--stage", s.t.TempDir())...)
	equal(s.t, fmt.Sprintf("staged-%d of shard-1", s.round), readFile(s.t, downloaded, "shard-1"))
	return append(f, s.files(downloaded)...)
}

// files returns each field of the JSON files in a folder, and the bytes of the others.
func (s *store) files(folder string) (f facts) {
	s.t.Helper()
	rig.Must(s.t, fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || entry.IsDir():
		case strings.HasSuffix(path, ".json"):
			f.addDocument(path, decode(s.t, readFile(s.t, folder, path)))
		default:
			f.addf("%s holds %q", path, readFile(s.t, folder, path))
		}
		return err
	}))
	return f
}

// contents is all that the store holds, with the values of the random IDs and of the times left out.
func (s *store) contents() facts {
	f := s.files(s.path())
	for i, fact := range f {
		if path, _, _ := strings.Cut(fact, " = "); strings.HasSuffix(path, ".id") || strings.HasSuffix(path, ".time") {
			f[i] = path + " is set"
		}
	}
	return f
}

func TestAReleasesStoreOpensWhole(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release *version) {
		s := &store{t: t, dir: t.TempDir()}
		if !release.isFirst() {
			s.writeFormat2(release)
		}
		s.writeEverything(release)
		written := s.files(s.path())
		for _, op := range release.grep(t, "ledger/record.go", `Op = "(\w+)"`) {
			if len(written.with(".op = "+op)) == 0 {
				t.Errorf("nothing here makes the operation %s", op)
			}
		}
		expectNone(t, s.read(release).missingFrom(t, s.read(today)))
		expectNone(t, written.missingFrom(t, s.files(s.path())))
	})
}

// The release alone writes one store, and takes turns with today's CLI at another. They must come out alike,
// which shows that today's CLI keeps the format and every field, and adds none that the release would drop.
func TestAReleaseGoesOnFromWhatIsWrittenToday(t *testing.T) {
	forEachRelease(t, func(t *testing.T, release *version) {
		dir := t.TempDir()
		writeInTurn := func(writers ...*version) facts {
			rig.Must(t, os.RemoveAll(dir)) // the ledger names imports by their paths, so both stores need the same
			s := &store{t: t, dir: dir}
			for _, writer := range writers {
				s.writeEverything(writer)
				expectNone(t, s.read(release).missingFrom(t, s.read(today)))
			}
			return s.contents().without("reserve/") // room that is set aside for a full disk, which a release ignores
		}
		alone, mixed := writeInTurn(release, release, release), writeInTurn(release, today, release)
		expectNone(t, alone.missingFrom(t, mixed))
		equal(t, []string(nil), mixed.missingFrom(t, alone))
	})
}
