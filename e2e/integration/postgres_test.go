package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/gpufence/gpufence/e2e/internal/rig"
	"github.com/gpufence/gpufence/e2e/internal/tools"
	"github.com/gpufence/gpufence/fencing"
)

// SQLSTATEs, and a stand-in for no error.
const (
	sqlOK            = "ok"
	sqlFenced        = "GF001"
	sqlSerialization = "40001"
	sqlLockTimeout   = "55P03"
	sqlBadParameter  = "22023"
)

func testPostgresRecipe(t *testing.T, newCluster func(*testing.T) cluster) {
	server := startPostgres(t)
	recipe, err := os.ReadFile("../../docs/examples/postgres.sql")
	rig.Must(t, err)
	_, err = connectPostgres(t, server).Exec(t.Context(), string(recipe)+`
		CREATE TABLE notes (id integer GENERATED ALWAYS AS IDENTITY, fence text, note text);
		CREATE ROLE job LOGIN;
		GRANT SELECT, INSERT, UPDATE ON gpufence_fences, notes TO job;`)
	rig.Must(t, err)
	server += " user=job" // with no more rights than the guide names

	for _, isolation := range []string{"read committed", "repeatable read", "serializable"} {
		t.Run(isolation, func(t *testing.T) {
			for name, tell := range databaseStories {
				// One at a time, since serializable transactions on one table can fail each other.
				t.Run(name, func(t *testing.T) { tell(database{story{t, newCluster(t)}, server, isolation}) })
			}
		})
	}
}

var databaseStories = map[string]func(database){
	"a writer paused between transactions is refused": func(d database) {
		old := d.opened("old")
		equal(d, sqlOK, old.write("before"))
		next := d.successorOf(old)
		equal(d, sqlOK, next.open())
		equal(d, []string{sqlFenced, sqlFenced, sqlOK}, []string{old.write("stale"), old.open(), next.write("after")})
		equal(d, []string{"before", "after"}, next.notes())
	},
	"a writer paused inside a transaction is waited out": func(d database) {
		old := d.opened("old")
		equal(d, sqlOK, old.begin("paused"))
		next := d.successorOf(old)
		opened := next.startBlocked(next.open)
		equal(d, []string{sqlOK, sqlOK}, []string{old.exec("COMMIT"), <-opened})
		equal(d, []string{"paused"}, next.notes())
		equal(d, sqlFenced, old.write("stale"))
	},
	"a writer paused before its guard is refused, however old its snapshot": func(d database) {
		old := d.opened("old")
		equal(d, sqlOK, old.exec("BEGIN; SELECT FROM gpufence_fences"))
		next := d.successorOf(old)
		equal(d, sqlOK, next.open())
		equal(d, d.refusalOfAnOldSnapshot(), old.guard())
	},
	"a stale gang cannot keep its successor waiting": func(d database) {
		old := d.opened("old")
		equal(d, sqlOK, old.begin("paused"))
		next, peer := d.successorOf(old), d.connect(old.ownRunner)
		opened := next.startBlocked(next.open)
		late := peer.startBlocked(func() string { return peer.write("stale") })
		equal(d, []string{sqlOK, sqlOK, d.refusalOfAnOldSnapshot()}, []string{old.exec("COMMIT"), <-opened, <-late})
	},
	"the seats of a gang do not wait for each other": func(d database) {
		gang := d.gang(2)
		a, b := d.connect(gang[0]), d.connect(gang[1])
		equal(d, []string{sqlOK, sqlOK}, []string{a.open(), a.begin("a")})
		equal(d, []string{sqlOK, sqlOK, sqlOK}, []string{b.open(), b.write("b"), a.exec("COMMIT")})
	},
	"a frozen writer is evicted, and cannot evict": func(d database) {
		old := d.opened("old")
		equal(d, sqlOK, old.begin("frozen"))
		next := d.successorOf(old)
		equal(d, []string{sqlOK, sqlLockTimeout, sqlOK}, []string{next.exec("SET lock_timeout = 1"), next.open(), next.exec("RESET lock_timeout")})
		equal(d, int64(1), next.evict())
		equal(d, []string{sqlOK, sqlOK}, []string{next.open(), next.begin("after")})
		equal(d, false, old.exec("COMMIT") == sqlOK)
		equal(d, []int64{0, 0}, []int64{d.connect(old.ownRunner).evict(), d.connect(next.ownRunner).evict()})
		equal(d, sqlOK, next.exec("COMMIT"))
		equal(d, []string{"after"}, next.notes())
	},
	"the server ends a frozen writer that has an idle timeout": func(d database) {
		old := d.opened("old")
		equal(d, []string{sqlOK, sqlOK}, []string{old.begin("frozen"), old.exec("SET idle_in_transaction_session_timeout = 1")})
		next := d.successorOf(old)
		equal(d, sqlOK, next.open())
		equal(d, []string{}, next.notes())
	},
	"the floor repairs a deleted Fence": func(d database) {
		old := d.opened("old")
		old.claim()
		equal(d, sqlOK, old.open())
		d.loseFenceWith(old)
		next := d.opened("next")
		equal(d, int64(3), next.token.Attempt)
		equal(d, []string{sqlFenced, sqlOK}, []string{old.write("stale"), next.write("after")})
	},
	"an attempt that was granted twice opens once": func(d database) {
		old := d.opened("old")
		d.loseFenceWith(old)
		twin := d.connect(d.pod("twin", fencing.Terms{}))
		equal(d, old.token.Attempt, twin.claim().Attempt) // it reported no floor
		equal(d, []string{sqlFenced, sqlFenced, sqlOK}, []string{twin.open(), twin.write("twin"), old.write("old")})
		twin.claimAboveFloor()
		equal(d, []string{sqlOK, sqlFenced}, []string{twin.open(), old.write("stale")})
	},
	"only a token that has opened may write": func(d database) {
		w := d.connect(d.pod("a", fencing.Terms{}))
		equal(d, sqlBadParameter, w.open())
		w.floor.Store(fencing.MaxAttempt - 1)
		w.claim()
		equal(d, []string{sqlFenced, sqlOK, sqlOK}, []string{w.write("early"), w.open(), w.write("in time")})
		equal(d, sqlFenced, w.exec("SELECT gpufence_guard($1, NULL)", d.Name()))
		equal(d, fencing.MaxAttempt, w.number("SELECT gpufence_floor($1)", d.Name()))
	},
}

// database is a story with a server, in which its row has the test's name.
type database struct {
	story
	server, isolation string
}

// refusalOfAnOldSnapshot is what a guard says if its transaction began before the successor's open.
func (d database) refusalOfAnOldSnapshot() string {
	if d.isolation == "read committed" {
		return sqlFenced
	}
	return sqlSerialization
}

func (d database) connect(r *ownRunner) sqlWriter {
	w := sqlWriter{ownRunner: r, d: d, conn: connectPostgres(d.T, d.server)}
	equal(d, sqlOK, w.exec("SELECT set_config('default_transaction_isolation', $1, false)", d.isolation))
	return w
}

func (d database) opened(name string) sqlWriter {
	w := d.connect(d.pod(name, fencing.Terms{}))
	w.claimAboveFloor()
	equal(d, sqlOK, w.open())
	return w
}

// successorOf has the next token, and has not opened yet. The old writer hears nothing of it.
func (d database) successorOf(old sqlWriter) sqlWriter {
	d.DeletePod(old.name)
	next := d.connect(d.pod("next", fencing.Terms{}))
	next.claimAboveFloor()
	return next
}

// loseFenceWith leaves only the database to remember the writer's token.
func (d database) loseFenceWith(w sqlWriter) {
	rig.Must(d, w.Release(d.bounded()))
	d.DeleteFence()
	rig.Await(d, "the coordinator has forgotten the token", func() bool { return w.check(w.token) == "could not tell" })
}

// sqlWriter is a runner with a session. Its statements return their SQLSTATE.
type sqlWriter struct {
	*ownRunner
	d    database
	conn *pgx.Conn
}

func (w sqlWriter) claimAboveFloor() {
	w.floor.Store(w.number("SELECT gpufence_floor($1)", w.d.Name()))
	w.claim()
}

func (w sqlWriter) open() string {
	return w.exec("SELECT gpufence_open($1, $2)", w.d.Name(), w.token.String())
}

func (w sqlWriter) guard() string {
	return w.exec("SELECT gpufence_guard($1, $2)", w.d.Name(), w.token.String())
}

func (w sqlWriter) evict() int64 {
	return w.number("SELECT gpufence_evict($1, $2)", w.d.Name(), w.token.String())
}

// begin does all of a write but commit it.
func (w sqlWriter) begin(note string) string {
	return firstFailure(w.exec("BEGIN"), w.guard(), w.exec("INSERT INTO notes (fence, note) VALUES ($1, $2)", w.d.Name(), note))
}

// write carries on after an error, as a careless writer would.
func (w sqlWriter) write(note string) string { return firstFailure(w.begin(note), w.exec("COMMIT")) }

func firstFailure(states ...string) string {
	for _, state := range states {
		if state != sqlOK {
			return state
		}
	}
	return sqlOK
}

// startBlocked starts a statement, and waits until it waits for a lock.
func (w sqlWriter) startBlocked(statement func() string) <-chan string {
	w.d.Helper()
	onlooker, pid := w.d.connect(w.ownRunner), w.conn.PgConn().PID()
	result := inBackground(statement)
	rig.Await(w.d, w.name+" is blocked", func() bool {
		if len(result) > 0 {
			w.d.Fatalf("%s did not wait, and got %s", w.name, <-result)
		}
		return onlooker.number("SELECT count(*) FROM pg_locks WHERE pid = $1 AND NOT granted", pid) > 0
	})
	return result
}

func (w sqlWriter) exec(sql string, args ...any) string {
	_, err := w.conn.Exec(w.d.bounded(), sql, args...)
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	if err != nil {
		return err.Error()
	}
	return sqlOK
}

func (w sqlWriter) number(sql string, args ...any) (n int64) {
	rig.Must(w.d, w.conn.QueryRow(w.d.bounded(), sql, args...).Scan(&n))
	return n
}

func (w sqlWriter) notes() []string {
	rows, _ := w.conn.Query(w.d.bounded(), "SELECT note FROM notes WHERE fence = $1 ORDER BY id", w.d.Name())
	notes, err := pgx.CollectRows(rows, pgx.RowTo[string])
	rig.Must(w.d, err)
	return notes
}

func connectPostgres(t *testing.T, server string) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), server)
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// startPostgres starts a server that listens only on a socket in a private folder, and returns its connection string.
func startPostgres(t *testing.T) string {
	const condaPackage = "postgresql=18.6"
	program, err := filepath.EvalSymlinks(tools.Need(t, "postgres", condaPackage))
	rig.Must(t, err)
	dir, err := os.MkdirTemp("", "gpufence-pg-") // t.TempDir is too long for a socket's path
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, os.RemoveAll(dir)) })

	bin, attributes := filepath.Dir(program), &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.CommandContext(t.Context(), filepath.Join(bin, name), args...)
		cmd.Dir, cmd.SysProcAttr = dir, attributes
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // which ends its children too
		return cmd
	}
	// PostgreSQL refuses to run as root, so root runs it as nobody.
	if os.Geteuid() == 0 {
		const nobody = 65534
		attributes.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		rig.Must(t, os.Chown(dir, nobody, nobody))
		// An install in root's home is out of that user's reach, and a copy would still look there for its files.
		if errors.Is(command("postgres", "--version").Run(), os.ErrPermission) {
			prefix := filepath.Join(dir, "conda")
			_, err := tools.Output(t.Context(), "micromamba", "create", "-y", "-q", "-p", prefix, "--override-channels", "-c", "conda-forge", condaPackage)
			rig.Must(t, err)
			bin = filepath.Join(prefix, "bin")
		}
	}
	if output, err := command("initdb", "-D", "data", "-U", "postgres", "--auth=trust", "--no-locale", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	server := command("postgres", "-D", "data", "-k", dir, "-p", "5432", "-c", "listen_addresses=", "-c", "fsync=off", "-c", "log_min_messages=fatal")
	server.Stderr = t.Output()
	rig.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })

	address := fmt.Sprintf("host=%s port=5432 user=postgres dbname=postgres", dir)
	rig.Await(t, "PostgreSQL is ready", func() bool {
		conn, err := pgx.Connect(t.Context(), address)
		return err == nil && conn.Close(t.Context()) == nil
	})
	return address
}
