//go:build compat

// Package compat holds today's code to what each release promised.
//
// It keeps no list of those promises. It builds each release from git, asks it what it
// offers, and runs its programs together with today's.
package compat

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/e2e/internal/tools"
)

var (
	today    *version
	releases []*version
	// scratch is a folder that lasts for the whole run.
	scratch string
	planes  *rig.Pool
)

func TestMain(m *testing.M) {
	if err := run(context.Background(), m); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, m *testing.M) (err error) {
	if scratch, err = os.MkdirTemp("", "gpufence-compat-"); err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	for _, commit := range tools.Releases {
		release, err := checkOut(ctx, commit, commit[:7])
		if err != nil {
			return err
		}
		if err := release.build(ctx); err != nil {
			return fmt.Errorf("build the release %s: %w", release.name, err)
		}
		releases = append(releases, release)
	}

	today = &version{name: "today", bin: filepath.Join(scratch, "today")}
	if today.source, err = tools.Root(ctx); err != nil {
		return err
	}
	programs, err := rig.Prepare(ctx, today.bin, false)
	if err != nil {
		return err
	}
	planes = &rig.Pool{Programs: programs, Dir: scratch}
	defer planes.Close()
	m.Run()
	return nil
}

// forEachRelease runs a test once for each release, beside the other tests that use it.
func forEachRelease(t *testing.T, test func(t *testing.T, release *version)) {
	t.Parallel()
	for _, release := range releases {
		t.Run(release.name, func(t *testing.T) { test(t, release) })
	}
}

// output runs a command that must succeed.
func output(t *testing.T, argv ...string) string {
	t.Helper()
	text, err := tools.Output(t.Context(), argv...)
	rig.Must(t, err)
	return text
}

func equal(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("(-want +got):\n%s", diff)
	}
}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	rig.Must(t, err)
	return string(data)
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(t, os.WriteFile(path, []byte(text), 0o644))
}

func testdata(name string) string { return filepath.Join(today.source, "e2e/compat/testdata", name) }
