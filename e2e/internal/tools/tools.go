// Package tools finds the real programs that tests run against, and fetches those that are missing.
package tools

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Root is the repository's root.
func Root(ctx context.Context) (string, error) {
	mod, err := Output(ctx, "go", "env", "GOMOD")
	if mod == os.DevNull {
		return "", errors.New("run this from within the repository")
	}
	return filepath.Dir(mod), err
}

// Output runs a command and returns its trimmed standard output. An error includes what it printed.
func Output(ctx context.Context, argv ...string) (string, error) {
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", strings.Join(argv, " "), err, out, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

// Conda returns the folder of a conda-forge environment with the given packages, which it makes on first use.
func Conda(ctx context.Context, packages ...string) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256([]byte(strings.Join(packages, " ")))
	name, _, _ := strings.Cut(packages[0], "=")
	prefix := filepath.Join(cache, "gpufence", fmt.Sprintf("%s-%x", name, digest[:4]))
	unlock, err := lock(prefix + ".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	complete := filepath.Join(prefix, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return prefix, nil
	}
	if _, err := exec.LookPath("micromamba"); err != nil {
		return "", fmt.Errorf("install %s: %w", strings.Join(packages, ", "), err)
	}
	fmt.Fprintf(os.Stderr, "installing %s into %s\n", strings.Join(packages, ", "), prefix)
	if err := os.RemoveAll(prefix); err != nil {
		return "", err
	}
	if _, err := Output(ctx, append([]string{"micromamba", "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge"}, packages...)...); err != nil {
		return "", err
	}
	return prefix, os.WriteFile(complete, nil, 0o644)
}

// Python returns the folder of the environment with PyTorch, its companions and the Python linters.
func Python(ctx context.Context) (string, error) {
	root, err := Root(ctx)
	if err != nil {
		return "", err
	}
	packages, err := os.ReadFile(filepath.Join(root, "fencing/python/test-environment.txt"))
	if err != nil {
		return "", err
	}
	return Conda(ctx, strings.Fields(string(packages))...)
}

// Find returns a program from PATH, or else from the given conda-forge package.
func Find(ctx context.Context, program, condaPackage string) (string, error) {
	if path, err := exec.LookPath(program); err == nil {
		return path, nil
	}
	prefix, err := Conda(ctx, condaPackage)
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH: %w", program, err)
	}
	return filepath.Join(prefix, "bin", program), nil
}

// lock keeps test packages that run side by side from installing into one folder at once.
func lock(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	return func() { _ = file.Close() }, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
}

// Build compiles packages of this module into dir.
func Build(ctx context.Context, dir string, race bool, packages ...string) error {
	root, err := Root(ctx)
	if err != nil {
		return err
	}
	// These are the Makefile's flags, so that the two share a build cache.
	argv := []string{"env", "CGO_ENABLED=0", "go", "build", "-C", root, "-trimpath"}
	if race {
		argv = []string{"go", "build", "-C", root, "-race"}
	}
	_, err = Output(ctx, append(append(argv, "-o", dir+"/"), packages...)...)
	return err
}
