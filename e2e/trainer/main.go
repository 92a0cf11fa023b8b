// Command trainer stands in for a training job. It counts steps, saves each through
// the gpufence CLI as a user's script would, and keeps a journal of what it was told.
package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpufence/gpufence/e2e/internal/journal"
)

const exitFenced = 3

var (
	journalPath = flag.String("journal", "", "file to append the journal to")
	steps       = flag.Int("steps", 0, "step at which to succeed, or 0 for never")
	stepTime    = flag.Duration("step-time", 500*time.Millisecond, "time that a step takes")
	saveEvery   = flag.Int("save-every", 1, "steps between checkpoints; each of the others takes a snapshot")
	lastSave    = flag.Duration("last-save", 0, "on SIGTERM, take this long over one more step and save it")
	noteAsking  = flag.Bool("note-asking", false, "also note each commit beforehand, as its answer may never come")
	noteSteps   = flag.Bool("note-steps", false, "also note each step")
	report      = flag.Bool("report", false, "report each step to the runner")
	unfenced    = flag.String("unfenced", "", "save straight into this folder, as a job without gpufence would")
)

type trainer struct {
	self journal.Entry
	step int
}

func main() {
	flag.Parse()
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	t := &trainer{self: journal.Entry{
		Pod: os.Getenv("POD_NAME"), Host: os.Getenv("NODE_NAME"), PID: os.Getpid(), Writer: cmp.Or(os.Getenv("GPUFENCE_TOKEN"), rand.Text()),
	}}
	t.self.Rank, _ = strconv.Atoi(os.Getenv("GPUFENCE_RANK"))
	err := t.train()
	if fenced(err) {
		t.note(journal.Refused, time.Time{})
		os.Exit(exitFenced)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func fenced(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	return ok && exit.ExitCode() == exitFenced
}

func (t *trainer) train() error {
	stop := make(chan os.Signal, 1)
	if *lastSave > 0 {
		signal.Notify(stop, syscall.SIGTERM)
	}
	if err := t.resume(); err != nil {
		return err
	}
	t.note(journal.Started, time.Time{})
	for *steps == 0 || t.step < *steps {
		stopping := false
		select {
		case <-time.After(*stepTime):
		case <-stop:
			stopping = true
			awaitRelease()
			time.Sleep(*lastSave)
		}
		if err := t.takeStep(); err != nil {
			return err
		}
		if stopping {
			os.Exit(128 + int(syscall.SIGTERM))
		}
	}
	return nil
}

func (t *trainer) takeStep() error {
	if exists(*journalPath + ".bad-gpu-" + t.self.Host) {
		return errors.New("CUDA error: uncorrectable ECC error encountered")
	}
	t.step++
	if *report {
		// A runner refuses a step as soon as the attempt has ended, but the journal's refusals must be the store's.
		if _, err := gpufence("step", strconv.Itoa(t.step)); err != nil && !fenced(err) {
			return err
		}
	}
	if *noteSteps {
		t.note(journal.Stepped, time.Time{})
	}
	if t.step%*saveEvery != 0 {
		return t.snapshot()
	}
	return t.save()
}

func (t *trainer) snapshot() error {
	folder, err := os.MkdirTemp(filepath.Dir(*journalPath), "state-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folder)
	if err := errors.Join(t.write(folder), os.WriteFile(filepath.Join(folder, "writer"), []byte(t.self.Writer), 0o666)); err != nil {
		return err
	}
	_, _ = gpufence("checkpoint", "snapshot", strconv.Itoa(t.step), folder) // whether the attempt is over is the store's to say
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// awaitRelease lets a test put off the last save for as long as it keeps a file beside the journal.
func awaitRelease() {
	for exists(*journalPath + ".hold") {
		time.Sleep(50 * time.Millisecond)
	}
}

func (t *trainer) resume() error {
	folder := cmp.Or(*unfenced, os.Getenv("GPUFENCE_RESUME"))
	if folder == "" {
		return nil
	}
	data, err := os.ReadFile(filepath.Join(folder, t.shard()))
	if *unfenced != "" && len(data) == 0 {
		return os.MkdirAll(folder, 0o777)
	}
	if err != nil {
		return err
	}
	writer, _ := os.ReadFile(filepath.Join(folder, "writer")) // only a snapshot has it
	t.self.Snapshot = string(writer)
	t.step, err = strconv.Atoi(string(data))
	return err
}

func (t *trainer) shard() string { return fmt.Sprintf("shard-%d", t.self.Rank) }

func (t *trainer) write(folder string) error {
	return os.WriteFile(filepath.Join(folder, t.shard()), []byte(strconv.Itoa(t.step)), 0o666)
}

func (t *trainer) save() error {
	if *unfenced != "" {
		return t.acknowledge(time.Now(), t.write(*unfenced))
	}
	name := journal.StepName(t.step)
	folder, err := gpufence("checkpoint", "begin", name)
	if err != nil {
		return err
	}
	if err := t.write(folder); err != nil {
		return err
	}
	if err := t.maybeFreeze(); err != nil {
		return err
	}
	if *noteAsking {
		t.note(journal.Asking, time.Time{})
	}
	asked := time.Now()
	_, err = gpufence("checkpoint", "commit", "--wait", name, t.shard())
	if err := t.acknowledge(asked, err); err != nil || t.self.Rank != 0 {
		return err
	}
	_, err = gpufence("checkpoint", "prune", "--keep", "3")
	return err
}

func (t *trainer) acknowledge(asked time.Time, err error) error {
	if err == nil {
		t.note(journal.Committed, asked)
	}
	return err
}

// maybeFreeze, when asked by a file beside the journal, stops this process at the
// worst moment: after a check has passed, and before the commit.
func (t *trainer) maybeFreeze() error {
	if asked := os.Remove(*journalPath+".freeze-"+t.self.Pod) == nil; !asked {
		return nil
	}
	if _, err := gpufence("check"); err != nil {
		return err
	}
	thawed := make(chan os.Signal, 1)
	signal.Notify(thawed, syscall.SIGCONT)
	t.note(journal.Frozen, time.Time{})
	<-thawed
	return nil
}

func (t *trainer) note(event journal.Event, asked time.Time) {
	entry := t.self
	entry.Time, entry.Event, entry.Step, entry.Asked = time.Now(), event, t.step, asked
	log.Printf("%s at step %d under %s", event, t.step, entry.Writer)
	if err := journal.Append(*journalPath, entry); err != nil {
		log.Fatal(err)
	}
}

func gpufence(args ...string) (string, error) {
	out, err := exec.Command("gpufence", args...).Output() //nolint:noctx // the runner ends it
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		log.Printf("%s", exit.Stderr)
	}
	return strings.TrimSuffix(string(out), "\n"), err
}
