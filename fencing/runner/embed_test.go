//go:build linux

package runner_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/fencingtest"
	"github.com/gpufence/gpufence/fencing/runner"
)

func TestARunnerInAnotherProgramDoesNotPassThatOffAsTheCLI(t *testing.T) {
	t.Setenv(fencing.EnvBin, "/injected/gpufence")
	for program, want := range map[string]string{"": "/injected/gpufence", "/opt/gpufence": "/opt/gpufence"} {
		coordinator := fencingtest.NewCoordinator("llama")
		t.Cleanup(coordinator.Close)
		seen := filepath.Join(t.TempDir(), "seen")
		code, err := runner.Run(t.Context(), runner.Config{
			Connection: coordinator.AddPod("a").Connection, Fence: "llama", Terms: fencing.Terms{Size: 1, MaxFailures: 1},
			Command: []string{"sh", "-c", `printf %s "$GPUFENCE_BIN" >"$0"`, seen}, Program: program,
		})
		if code != 0 || err != nil {
			t.Fatalf("exit code %d: %v", code, err)
		}
		if got, _ := os.ReadFile(seen); string(got) != want {
			t.Errorf("with Program %q the command got %q, want %q", program, got, want)
		}
	}
}
