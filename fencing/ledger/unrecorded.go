package ledger

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/internal/fileset"
)

// errUnproven means that a save may be whole, but that nothing shows it to be.
var errUnproven = errors.New("nothing proves it whole")

// unrecorded is a save that no record lists, as its markers describe it.
type unrecorded struct {
	Checkpoint
	// seats has the markers that can be read, by rank, and rest is nil if there is none.
	seats map[int32]marker
	rest  *marker
	// ranks is the least size of a gang that could have left those markers.
	ranks int32
	// after is the latest record that any seat had seen, and format is the markers'.
	after  int64
	format int
}

func (l *Ledger) readUnrecorded(ctx context.Context, c Checkpoint) (unrecorded, error) {
	u, folder := unrecorded{Checkpoint: c, seats: map[int32]marker{}}, marksKey(c.Token, c.Name)
	entries, err := l.store.Entries(ctx, folder)
	if err != nil {
		return u, fmt.Errorf("list done markers: %w", err)
	}
	for _, entry := range entries {
		var rank int32
		_, err := fmt.Sscanf(entry.Name, "seat-%d.json", &rank)
		isSeat := err == nil && rank >= 0 && rank < fencing.MaxSize && entry.Name == seatMarker(rank)
		if !isSeat && entry.Name != restMarker {
			continue
		}
		m, loss, err := l.readSurvivor(ctx, path.Join(folder, entry.Name))
		if err != nil {
			return u, err
		}
		u.ranks, u.after, u.format = max(u.ranks, rank+1), max(u.after, m.After), max(u.format, m.Format)
		if saysNothing(u.Description) {
			u.Description = m.Description
		}
		if loss == nil && isSeat {
			u.seats[rank] = m
		} else if loss == nil {
			u.rest = &m
		}
	}
	return u, nil
}

// prove returns the save's files if every seat of the gang finished it. sure says that size is known, and not inferred.
// The error is errUnproven, or a fileset.MismatchError if the markers show that it is not whole.
func (u unrecorded) prove(present []fileset.File, size int32, sure bool) ([]fileset.File, error) {
	var marked []fileset.File
	allNamed := true
	for rank := range max(size, u.ranks, 1) {
		m, done := u.seats[rank]
		if !done && rank >= u.ranks && rank > 0 && !sure {
			return nil, fmt.Errorf("%w: no record has its gang's size; if that was %d, pass it as --size", errUnproven, u.ranks)
		}
		if !done {
			return nil, fileset.Mismatchf("it is unfinished: rank %d left no done marker", rank)
		}
		marked, allNamed = append(marked, m.Files...), allNamed && len(m.Files) > 0
	}
	if u.rest != nil {
		marked = append(marked, u.rest.Files...)
	}
	if name, clash := fileset.Conflict(marked, false); clash {
		return nil, fileset.Mismatchf("two seats wrote %q", name)
	}
	marked = slices.DeleteFunc(eachOnce(marked), isTransient)
	unmarked, err := fileset.Compare(marked, present)
	switch {
	case err != nil:
		return nil, err
	case len(marked) == 0:
		return nil, fmt.Errorf("%w: its markers list no files", errUnproven)
	case u.rest != nil: // that marker is left only once every seat is done
		return marked, nil
	case size == 0:
		return nil, fmt.Errorf("%w: no record has its gang's size; if that was %d, pass it as --size", errUnproven, u.ranks)
	case len(unmarked) > 0 && (!sure || !allNamed):
		return nil, fmt.Errorf("%w: no marker lists %q", errUnproven, unmarked[0].Path)
	}
	return marked, nil
}

// sizeOf returns the size of the gang that wrote u, and whether that is certain. Where neither a record nor
// the caller says, it is taken to be no smaller than the last on record, nor than the attempt's other saves show.
func (r *remains) sizeOf(u unrecorded, given, ranksSeen int32) (size int32, sure bool) {
	switch {
	case r.sizes[u.Token] > 0:
		return r.sizes[u.Token], true
	case u.rest != nil:
		return ranksSeen, true
	case given > 0 || u.ranks < ranksSeen:
		return max(given, ranksSeen), true
	case r.newest.Size == 0:
		return 0, false
	}
	return max(r.newest.Size, ranksSeen), false
}

// checkSave refuses a checkpoint of this damaged store that its records or markers show not to be whole.
func (l *Ledger) checkSave(ctx context.Context, c Checkpoint) error {
	r, err := l.readRemains(ctx)
	if err != nil {
		return err
	}
	if listed, live := r.live()[c.identity()]; live {
		return l.checkWhole(ctx, listed)
	}
	marking, err := attempts(ctx, l.store, marksFolder)
	if err != nil || len(marking) == 0 { // a backup of the data alone shows nothing either way
		return err
	}
	u, err := l.readUnrecorded(ctx, c)
	if err != nil {
		return err
	}
	present, err := l.data(c.Token, c.Name).Present(ctx)
	if err != nil {
		return err
	}
	size, sure := r.sizeOf(u, 0, u.ranks)
	files, err := u.prove(present, size, sure)
	if err != nil && !errors.Is(err, errUnproven) {
		return err
	}
	return l.data(c.Token, c.Name).CheckSums(ctx, files)
}
