package runner

import (
	"fmt"
	"math"
	"time"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/store"
)

// whyNoCommit is the likely cause, for a command that has committed nothing.
func (c *Config) whyNoCommit() string {
	if c.CommitOn == "" {
		return "checkpoints that it writes without `gpufence checkpoint`, the Python package or --commit-on are not fenced, and are not resumed from"
	}
	hint := fmt.Sprintf("check that it writes $%s/*/%s", fencing.EnvDir, c.CommitOn)
	if address, _ := store.ParseAddress(c.Terms.Store); address.IsS3() && c.Stage == "" {
		hint += "; that is an s3:// URL, so a trainer that writes local files needs --stage"
	}
	return hint
}

// pace times an attempt's commits.
type pace struct {
	// deadline fires when the gap between commits is too long, and warning when the first is late.
	deadline, warning *time.Timer
	limit             time.Duration
	started           time.Time
	commits           int64
}

func (a *attempt) newPace() *pace {
	p := &pace{limit: orNever(a.CommitDeadline), started: time.Now()}
	p.deadline, p.warning = time.NewTimer(p.limit), time.NewTimer(orNever(a.WarnAfter))
	if a.Terms.Store == "" {
		p.stop()
	}
	return p
}

func orNever(d time.Duration) time.Duration {
	if d == 0 {
		return math.MaxInt64
	}
	return d
}

func (p *pace) saw(commits int64) {
	if commits > p.commits {
		p.commits = commits
		p.warning.Stop()
		p.deadline.Reset(p.limit)
	}
}

// warn returns the warning, and sets it to come again after as long.
func (p *pace) warn(cause string) string {
	running := time.Since(p.started)
	p.warning.Reset(running)
	return fmt.Sprintf("the command has run for %v and committed nothing; %s", running.Round(time.Second), cause)
}

func (p *pace) stop() {
	p.deadline.Stop()
	p.warning.Stop()
}
