//go:build simulation

package simulation

import (
	"encoding/json"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/ledger"
	"github.com/gpufence/gpufence/fencing/simulated"
	"github.com/gpufence/gpufence/fencing/store"
)

const halfWritten, whole = "half", "the whole shard"

// account is the judge's own record of a job. The job's methods that begin with "saw" judge each event as it happens.
type account struct {
	// records counts the ledger's.
	records int64
	// granted has each token that a Fence has ever carried, with the abilities of its grant.
	granted map[string]fencing.Abilities
	// sizes has their numbers of seats.
	sizes map[string]int32
	// writer is the last token to open the store.
	writer fencing.Token
	// These are checkpoints' folders: the ones ever committed, in order; the live ones; and the newest whole one at each open.
	committed, live []string
	resumes         map[fencing.Token]string
	lastCommit      time.Duration
	// origins has each token under which a command has started, with the snapshot that it began from.
	origins map[fencing.Token]simulated.SnapshotID
	// choices has the snapshot that the ledger names for each token.
	choices map[fencing.Token]simulated.SnapshotID
	// due is the folder of a last save that the next attempt must resume from.
	due string

	// damaged are the folders that a fault has struck, and deleted those that a pruner has.
	damaged, deleted []string
	// ruined says that no checkpoint is whole, so that the job must not go on.
	ruined bool

	// format is the store's, and raisedBy the token that made it 2.
	format   int
	raisedBy fencing.Token
	// needsFormat2 says that a grant has named that ability. A Fence that is deleted forgets it.
	needsFormat2, fenceDeleted bool
}

func folderOf(c ledger.Checkpoint) string {
	if c.Name == "" {
		return ""
	}
	return path.Join("data", c.Token.String(), c.Name)
}

func (j *job) latest() string {
	if len(j.committed) == 0 {
		return ""
	}
	return j.committed[len(j.committed)-1]
}

// rawRecord is what the judge reads of a record's file, without the ledger's help.
type rawRecord struct {
	Format int
	Op     ledger.Op
	Token  fencing.Token
	// Checkpoints is the whole list only while Base is zero.
	Checkpoints []struct{ Name, Token, Damaged string }
	Base        int64
	Snapshots   struct{ Chosen simulated.SnapshotID }
}

func (j *job) sawCreate(key string, data []byte) {
	if !within(key, "ledger") {
		return
	}
	var record rawRecord
	if err := json.Unmarshal(data, &record); err != nil {
		j.w.fail("%s is unreadable: %v", key, err)
	}
	if record.Base != 0 {
		j.w.fail("%s lists only changes, though pruning should have kept its list short", key)
		return
	}
	j.records++
	j.sawFormat(record)
	j.live = j.live[:0]
	for _, c := range record.Checkpoints {
		j.live = append(j.live, "data/"+c.Token+"/"+c.Name)
	}
	switch {
	case record.Op == ledger.OpOpen && record.Token.Attempt <= j.writer.Attempt:
		j.w.fail("tokens only rise: the store accepted %s after %s", record.Token, j.writer)
	case record.Op == ledger.OpOpen:
		j.sawSuccessor(record.Token)
		j.maybeRot()
		j.sawOpen(record.Token)
	case record.Token != j.writer:
		j.w.fail("one writer: %s made a %s after %s had opened the store", record.Token, record.Op, j.writer)
	case record.Op == ledger.OpCommit:
		j.sawCommit(j.live[len(j.live)-1])
	case record.Op == ledger.OpSnapshot:
		j.sawChoice(record.Token, record.Snapshots.Chosen)
	}
	for _, needed := range []string{j.latest(), j.resumes[j.writer]} {
		if needed != "" && !slices.Contains(j.live, needed) {
			j.w.fail("no lost checkpoint: %s dropped %s", key, needed)
		}
	}
}

func (j *job) sawCommit(folder string) {
	j.w.note(&j.w.tally.commits, "the store", "commits", folder)
	if !within(folder, "data/"+j.writer.String()) {
		j.w.fail("one writer: %s was committed after %s had opened the store", folder, j.writer)
	}
	if j.wasDeleted(folder) {
		j.w.fail("no lost checkpoint: %s was committed after it had been deleted", folder)
	}
	for rank := range j.sizes[j.writer.String()] {
		at, exists := j.disk.find(folder + "/" + shard(rank))
		if !exists || string(j.disk.files[at].data) != whole || !j.disk.files[at].durable {
			j.w.fail("no lost checkpoint: %s was committed before %s was whole and durable", folder, shard(rank))
		}
	}
	j.committed, j.lastCommit = append(j.committed, folder), j.w.now
	j.ruined = false // a snapshot has seen it through
}

func (j *job) sawRemoval(key string) {
	for _, folder := range j.live {
		if within(folder, key) || within(key, folder) {
			j.w.fail("one writer: %s was removed while %s was live", key, folder)
		}
	}
	if !within(key, "data") || j.wasDeleted(key) {
		return
	}
	j.deleted = append(j.deleted, key)
	if within(key, "data/"+j.writer.String()) && !slices.Contains(j.committed, key) {
		j.w.note(&j.w.tally.abandons, "the store", "abandons", key)
	}
}

func (j *job) sawAcknowledgement(folder string) {
	if !slices.Contains(j.committed, folder) {
		j.w.fail("no lost checkpoint: %s was acknowledged, but not committed", folder)
	}
}

// sawError allows the ledger to fail only by a fault of the store's, or for a writer that is stale.
func (j *job) sawError(writer string, token fencing.Token, err error) {
	switch {
	case errors.Is(err, fencing.ErrStale):
		j.w.note(&j.w.tally.refusals, writer, "is refused:", err.Error())
	case errors.Is(err, store.ErrUnavailable):
		j.w.note(&j.w.tally.excuses, writer, "gives up:", err.Error())
	case j.ruined, errors.Is(err, ledger.ErrNewerFormat):
		j.w.tell(writer, "cannot go on:", err.Error())
	case unanswered(err), errors.Is(err, ledger.ErrNameUsed), token.Attempt < j.writer.Attempt:
	default:
		j.w.fail("%s could not use the store: %v", writer, err)
	}
}

// sawSave lets a Fence go back in one case. A restored etcd uses its revisions again, so a swap that was prepared before
// the restore can match a Fence that was written after it. That is a second rewind, which the guarantees must outlast too.
func (j *job) sawSave(by string, stored, written *v1alpha1.Fence) {
	before, after := &stored.Status, &written.Status
	if stored.Generation != written.Generation {
		j.w.tell(by, "matches a reused revision of", before.Token)
	} else if after.Term < before.Term || after.Attempt < before.Attempt {
		j.w.fail("tokens only rise: %s wrote attempt %d in term %d over attempt %d in term %d",
			by, after.Attempt, after.Term, before.Attempt, before.Term)
	}
	if end := after.LastEnd; end != nil && (before.LastEnd == nil || before.LastEnd.Attempt != end.Attempt) {
		j.w.note(&j.w.tally.ends, by, "ends an attempt:", end.Message)
	}
	if j.w.mood == gentle && (after.LastEnd != nil || len(after.Condemned) > 0) {
		j.w.fail("healthy jobs are left alone: %s saved the end %+v and condemned %v", by, after.LastEnd, after.Condemned)
	}
	if j.w.mood == storeless && (after.Failures > 0 || after.Outcome != nil) {
		j.w.fail("an outage is no failure: %s counted one: %s", by, after.LastEnd.Message)
	}
	j.sawHostsJudged(by, before, after)
	j.sawSize(by, before, after)
	if stored.Generation == written.Generation {
		j.sawUsage(by, before, after)
	}
	if after.Token != before.Token {
		abilities := fencing.Abilities(after.Abilities)
		j.granted[after.Token] = abilities
		j.needsFormat2 = j.needsFormat2 || abilities.Has(fencing.AbilityFormat2)
		j.w.note(&j.w.tally.grants, by, "grants", after.Token)
	}
}

func (w *world) sawElection(leader string, term, known int32) {
	w.note(&w.tally.elections, leader, "leads", "")
	if term <= known {
		w.fail("terms only rise: %s leads in term %d, though it knew of term %d", leader, term, known)
	}
}
