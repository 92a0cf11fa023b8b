// Command mutants takes out one protection at a time, and prints which tests notice. It changes no file of the repository.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/gpufence/gpufence/e2e/internal/tools"
)

const simulation = "./coordinator/internal/simulation"

var (
	failedTest = regexp.MustCompile(`(?m)^--- FAIL: (\w+)`)
	brokenRule = regexp.MustCompile(`: at [0-9.ms]+: (.*)\s+replay it with: (.*)`)
)

func main() {
	ctx := context.Background()
	root, err := tools.Root(ctx)
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range mutants {
		if unnoticed := m.try(ctx, root); unnoticed != nil {
			err = errors.Join(err, fmt.Errorf("without %s: %w", m.name, unnoticed))
		}
	}
	if err != nil {
		log.Fatal(err)
	}
}

func (m mutant) source(root string) (string, error) {
	data, err := os.ReadFile(filepath.Join(root, m.file))
	if count := strings.Count(string(data), m.from); err == nil && count != 1 {
		err = fmt.Errorf("%s has %q %d times, not once", m.file, m.from, count)
	}
	return strings.Replace(string(data), m.from, m.to, 1), err
}

// overlay writes what `go test -overlay` needs into dir, and returns its path.
func (m mutant) overlay(root, dir string) (string, error) {
	source, sourceErr := m.source(root)
	mutated, overlay := filepath.Join(dir, "mutated.go"), filepath.Join(dir, "overlay.json")
	data, err := json.Marshal(map[string]any{"Replace": map[string]string{filepath.Join(root, m.file): mutated}})
	return overlay, errors.Join(sourceErr, err, os.WriteFile(mutated, []byte(source), 0o644), os.WriteFile(overlay, data, 0o644))
}

// try fails unless both the package's own tests and the simulation do.
func (m mutant) try(ctx context.Context, root string) error {
	dir, err := os.MkdirTemp("", "gpufence-mutant-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	overlay, err := m.overlay(root, dir)
	if err != nil {
		return err
	}
	test := func(args ...string) string {
		goTest := []string{"env", "CGO_ENABLED=0", "go", "test", "-C", root, "-trimpath", "-vet=off", "-tags=simulation", "-timeout=5m", "-overlay", overlay}
		output, err := tools.Output(ctx, append(goTest, args...)...)
		if err != nil {
			return err.Error()
		}
		return output
	}
	// Some protections matter in one schedule of thousands. The simulation stops at the first that fails.
	own, simulated := test(m.tests), test(simulation, "-run=Guarantees", "-schedules=20000")
	failures, rule := failedTest.FindAllStringSubmatch(own, -1), brokenRule.FindStringSubmatch(simulated)
	if failures == nil || rule == nil {
		return fmt.Errorf("a checker did not notice:\n%s\n%s", own, simulated)
	}
	fmt.Printf("without %s:\n  %s (%s)\n", m.name, rule[1], rule[2])
	for _, failure := range failures {
		fmt.Println(" ", failure[1])
	}
	return nil
}
