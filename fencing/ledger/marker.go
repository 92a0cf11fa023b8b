package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/internal/fileset"
)

const (
	// restMarker lists the files that no seat named, as they stood once every seat was done.
	restMarker = "rest.json"
	// parallelism bounds the requests that one operation has in flight.
	parallelism = 16
)

// marker is a seat's word that its files are complete and durable.
type marker struct {
	// Format is that of the head under which it was left.
	Format int `json:"format"`
	// After is a head that the seat saw before it left the marker. The commit can only come later.
	After int64          `json:"after"`
	Files []fileset.File `json:"files,omitempty"`
	// Description is for whichever seat commits. Format 1 does not have it.
	Description fencing.Description `json:"description,omitzero"`
}

func seatMarker(rank int32) string { return fmt.Sprintf("seat-%d.json", rank) }

// readMarker fails with fs.ErrNotExist if there is none.
func (l *Ledger) readMarker(ctx context.Context, folder, name string) (marker, error) {
	key := path.Join(folder, name)
	data, err := l.readFile(ctx, key)
	if err != nil {
		return marker{}, fmt.Errorf("read done marker: %w", err)
	}
	return l.parseMarker(data, key)
}

func (l *Ledger) parseMarker(data []byte, key string) (marker, error) {
	var m marker
	if err := decode(data, &m, &m.Format); err != nil {
		return marker{}, fmt.Errorf("done marker %s: %w", l.store.Location(key), err)
	}
	return m, nil
}

// leaveMarker returns the marker that stands afterwards, which may be an earlier one.
func (l *Ledger) leaveMarker(ctx context.Context, folder, name string, m marker) (marker, error) {
	key := path.Join(folder, name)
	stored, err := l.createJSON(ctx, key, m)
	if err != nil {
		return marker{}, fmt.Errorf("leave done marker: %w", err)
	}
	return l.parseMarker(stored, key)
}

// missingSeats counts the seats that have left no marker.
func (l *Ledger) missingSeats(ctx context.Context, folder string, size int32) (int32, error) {
	entries, err := l.store.Entries(ctx, folder)
	if err != nil {
		return 0, fmt.Errorf("list done markers: %w", err)
	}
	missing := size
	for _, entry := range entries {
		rank, err := strconv.ParseInt(strings.TrimSuffix(strings.TrimPrefix(entry.Name, "seat-"), ".json"), 10, 32)
		if err == nil && rank >= 0 && int32(rank) < size && entry.Name == seatMarker(int32(rank)) {
			missing--
		}
	}
	return missing, nil
}

// markedFiles returns every file that a checkpoint's markers list.
func (l *Ledger) markedFiles(ctx context.Context, folder string, size int32) ([]fileset.File, error) {
	all, err := l.mergedMarkers(ctx, folder, size)
	return all.Files, err
}

// mergedMarkers reads a checkpoint's markers as if they were one.
func (l *Ledger) mergedMarkers(ctx context.Context, folder string, size int32) (all marker, _ error) {
	markers := make([]marker, size+1)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelism)
	for rank := range size {
		group.Go(func() (err error) {
			markers[rank], err = l.readMarker(ctx, folder, seatMarker(rank))
			return err
		})
	}
	group.Go(func() (err error) {
		if markers[size], err = l.readMarker(ctx, folder, restMarker); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return marker{}, err
	}
	for _, m := range markers {
		if all.Files = append(all.Files, m.Files...); saysNothing(all.Description) {
			all.Description = m.Description
		}
	}
	return all, nil
}

// committed reports whether a checkpoint was committed at or before head, live or not.
//
// Records list only live checkpoints, so a retired one is found through rank 0's
// marker, which says where to look and is kept for as long as its token is current.
func (l *Ledger) committed(ctx context.Context, head Record, token fencing.Token, name string) (bool, error) {
	if _, live := head.live(token, name); live {
		return true, nil
	}
	first, err := l.readMarker(ctx, marksKey(token, name), seatMarker(0))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	for index := first.After + 1; index < head.Index; index++ {
		record, err := l.entry(ctx, index)
		if err != nil || record.commits(token, name) {
			return err == nil, err
		}
	}
	return false, nil
}
