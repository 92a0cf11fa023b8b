//go:build compat

package compat

import (
	"context"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/e2e/internal/tools"
)

// version is a tree of the source, and the programs that were built from it.
type version struct{ name, source, bin string }

// checkOut copies a commit out of git. It builds nothing.
func checkOut(ctx context.Context, commit, name string) (*version, error) {
	v := &version{name: name, source: filepath.Join(scratch, name, "source"), bin: filepath.Join(scratch, name, "bin")}
	return v, tools.CheckOut(ctx, commit, v.source)
}

func (v *version) build(ctx context.Context) error {
	_, err := tools.Output(ctx, v.inSource("go", "build", "-o", v.bin+"/", "./cmd/...")...)
	return err
}

// inSource returns a command line that runs in the source tree.
// Go gets the Makefile's flags there, so that all versions share one build cache.
func (v *version) inSource(argv ...string) []string {
	const script = `cd "$0" && CGO_ENABLED=0 GOFLAGS="$(go env GOFLAGS) -trimpath" exec "$@"`
	return append([]string{"sh", "-c", script, v.source}, argv...)
}

// isFirst is for what only later releases have, such as format 2 and the report.
func (v *version) isFirst() bool { return v == releases[0] }

func (v *version) cli() string           { return filepath.Join(v.bin, "gpufence") }
func (v *version) chart() string         { return filepath.Join(v.source, "charts/gpufence") }
func (v *version) crd() string           { return filepath.Join(v.chart(), "files/gpufence.dev_fences.yaml") }
func (v *version) pythonPackage() string { return filepath.Join(v.source, "fencing/python/src") }

// productFolders hold the source of what users run.
var productFolders = []string{"agent", "cmd", "coordinator", "fencing", "lease"}

// grep returns each distinct text that a pattern's first group matches in the product's files of one kind.
// It leaves tests out, and fails if it finds nothing.
func (v *version) grep(t *testing.T, suffix, pattern string) (found []string) {
	t.Helper()
	expression := regexp.MustCompile(pattern)
	visit := func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == "tests" || strings.HasPrefix(entry.Name(), ".")):
			return fs.SkipDir
		case strings.HasSuffix(path, suffix) && !strings.HasSuffix(path, "_test.go"):
			for _, match := range expression.FindAllStringSubmatch(readFile(t, path), -1) {
				found = append(found, match[1])
			}
		}
		return nil
	}
	for _, folder := range productFolders {
		rig.Must(t, filepath.WalkDir(filepath.Join(v.source, folder), visit))
	}
	if len(found) == 0 {
		t.Fatalf("no %s file of %s matches %s", suffix, v.name, pattern)
	}
	slices.Sort(found)
	return slices.Compact(found)
}
