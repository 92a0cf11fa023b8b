package tools

import (
	"context"
	"fmt"
	"os"
)

// Releases are the released commits, oldest first. A new release is one more line.
var Releases = []string{
	"66aa5d26d14a6b7602388d0e91cb80cb8847bea6", // 0.1.0
}

// CheckOut copies a commit out of git into a new folder.
func CheckOut(ctx context.Context, commit, dir string) error {
	root, err := Root(ctx)
	if err != nil {
		return err
	}
	if _, err := Output(ctx, "git", "-C", root, "cat-file", "-e", commit+"^{commit}"); err != nil {
		return fmt.Errorf("the released commit %.7s is not in this clone; "+
			"if the clone is shallow, run `git fetch --unshallow`: %w", commit, err)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	archive := dir + ".tar"
	if _, err := Output(ctx, "git", "-C", root, "archive", "--output", archive, commit); err != nil {
		return err
	}
	_, err = Output(ctx, "tar", "-xf", archive, "-C", dir)
	return err
}
