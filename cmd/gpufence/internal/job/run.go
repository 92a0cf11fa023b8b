// Package job holds the commands that talk to the coordinators from inside a job's pod.
package job

import (
	"cmp"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gpufence/gpufence/cmd/internal/program"
	"github.com/gpufence/gpufence/fencing"
	"github.com/gpufence/gpufence/fencing/runner"
)

var forwardedSignals = []os.Signal{syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// NewRun returns `gpufence run`.
func NewRun() *cobra.Command {
	var cfg runner.Config
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND [ARG...]",
		Short: "Run a command while this pod holds a seat",
		Long: `Claim a seat in a Fence, open the store, and run the command with a fencing token.
When the attempt ends, the command's whole process tree is killed, and the
command runs again under the next token. If the end was planned, as in a drain,
the trainer is first asked for a last save: by gpufence.should_stop(), or else
by SIGTERM.

The command's environment gains GPUFENCE_TOKEN, _ATTEMPT, _TERM, _RANK, _SIZE,
_MASTER_ADDR, _STORE, _DIR (this attempt's folder) and _RESUME (the checkpoint or
snapshot to load; empty on a first start), and the PET_ variables that torchrun reads.

In its arguments, {gpufence.dir}, {gpufence.resume}, {gpufence.token},
{gpufence.attempt}, {gpufence.rank}, {gpufence.size} and {gpufence.master-addr}
are replaced. On a first start, --option={gpufence.resume} is left out.`,
		Example: `  gpufence run --store /checkpoints/llama --keep 3 -- python train.py
  gpufence run --size 4 --store s3://ml/llama --stage /scratch -- torchrun --nproc-per-node 8 train.py
  gpufence run --store /checkpoints/llama --commit-on .metadata -- train --out={gpufence.dir} --load={gpufence.resume}`,
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg.Command, cfg.Log = args, newLogger(cmd.ErrOrStderr())
			warnOfManifest(cmd, cfg.Log)                                   // first, since a typing error may be why the settings are refused
			cfg.StorePatience = cmp.Or(cfg.StorePatience, time.Nanosecond) // to a Config, zero means the default
			if err := cfg.Validate(); err != nil {
				return program.Usage(err)
			}
			cfg.Program, _ = os.Executable() // failing that, the webhook's variable stands
			signals := make(chan os.Signal, 2*len(forwardedSignals))
			signal.Notify(signals, forwardedSignals...)
			defer signal.Stop(signals)
			cfg.Signals = signals
			code, err := runner.Run(cmd.Context(), cfg)
			if err != nil {
				cfg.Log.Error(err.Error())
			}
			return program.Exit{Code: code}
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.SortFlags = false
	bindStore(flags, &cfg)
	bindAttempts(flags, &cfg)
	bindConnection(flags, &cfg.Fence, &cfg.Connection)
	return cmd
}

// warnOfManifest passes on the webhook's doubts, and names the variables that look like settings but are none.
func warnOfManifest(cmd *cobra.Command, log *slog.Logger) {
	for warning := range strings.Lines(os.Getenv(fencing.EnvWarnings)) {
		log.Warn(strings.TrimSpace(strings.TrimPrefix(warning, "gpufence:")))
	}
	for _, name := range program.UnknownVariables(cmd.Root(), fencing.EnvCA, fencing.EnvBin, fencing.EnvWarnings) {
		log.Warn("the variable " + name + " is no setting of gpufence's; `gpufence run --help` lists them")
	}
}

func bindStore(flags *pflag.FlagSet, cfg *runner.Config) {
	flags.StringVar(&cfg.Terms.Store, "store", "", "checkpoint store: a directory that every pod of the job can reach, or a prefix at s3://, gs:// or az://")
	flags.IntVar(&cfg.Keep, "keep", 0, "checkpoints to keep after each commit (default: all)")
	flags.Int64Var(&cfg.KeepEvery, "keep-every", 0, "also keep, for good, each checkpoint whose step is a multiple of this")
	flags.StringVar(&cfg.Stage, "stage", "", "local `folder` to save in and resume from; it is uploaded at each commit")
	flags.BoolVar(&cfg.FetchOnDemand, "fetch-on-demand", false, "download to the stage only those files of the resume point that the command asks for")
	flags.StringVar(&cfg.Snapshots, "snapshots", "", "local `folder`, in memory or on a fast disk, for the snapshots that the trainer takes between checkpoints")
	flags.StringVar(&cfg.CommitOn, "commit-on", "", "commit each folder of $GPUFENCE_DIR when this `file` appears in it")
	flags.BoolVar(&cfg.Checksums, "checksums", false, "keep each file's SHA-256 sum, at the cost of reading it back at each commit and each resume")
	program.BindOnDamage(flags, &cfg.StopOnDamage)
	flags.DurationVar(&cfg.StorePatience, "store-patience", runner.DefaultStorePatience, "how long a save waits for a store that is unavailable; 0 for not at all")
	program.FromEnv(flags, "store", "keep", "keep-every", "stage", "fetch-on-demand", "snapshots", "commit-on", "checksums", "store-patience")
}

func bindAttempts(flags *pflag.FlagSet, cfg *runner.Config) {
	flags.Int32Var(&cfg.Terms.Size, "size", 1, "pods that run together; any more wait as hot spares")
	flags.Int32Var(&cfg.Terms.MinSize, "min-size", 0, "fewest pods with which to carry on while there are too few (default: wait for --size)")
	flags.Int32Var(&cfg.Terms.SizeMultiple, "size-multiple", 0, "limit those smaller sizes to multiples of this")
	flags.Int32Var(&cfg.Terms.MaxFailures, "max-failures", fencing.DefaultMaxFailures, "failed or hung attempts in a row, with neither a commit nor a lost host, after which the job fails")
	flags.IntSliceVar(&cfg.FatalExitCodes, "fatal-exit-codes", nil, "exit `codes` that fail the job without a restart, such as 2,42; those of torchrun's workers count too")
	flags.DurationVar(&cfg.HangTimeout, "hang-timeout", 0, "restart an attempt whose trainer reports steps, and then none for this long; at least 1s (default: never)")
	flags.StringVar(&cfg.Preflight, "preflight", "", "shell `command` that checks the host, such as nvidia-smi; while it fails, the pod gets no seat")
	flags.DurationVar(&cfg.PreflightTimeout, "preflight-timeout", runner.DefaultPreflightTimeout, "time after which that check has failed")
	flags.DurationVar(&cfg.CommitDeadline, "commit-deadline", 0, "restart an attempt that goes this long without a commit; the time counts from the command's start, so allow for loading (default: never)")
	flags.DurationVar(&cfg.WarnAfter, "warn-after", 30*time.Minute, "warn of an attempt that has yet to commit after this long; 0 for never")
	flags.DurationVar(&cfg.StopTimeout, "stop-timeout", 20*time.Second, "time for a last save when an operator revokes the attempt or another seat's pod is stopped")
	flags.StringVar(&cfg.Terms.Address, "address", "", "where other seats reach this one, if its pod reports no IP")
	flags.IntVar(&cfg.MasterPort, "master-port", runner.DefaultMasterPort, "`port` on which rank 0's torchrun listens")
	program.FromEnv(flags, "size", "min-size", "size-multiple", "max-failures", "fatal-exit-codes", "hang-timeout", "preflight", "preflight-timeout",
		"commit-deadline", "warn-after", "stop-timeout", "address", "master-port")
}

func bindConnection(flags *pflag.FlagSet, fence *string, conn *fencing.Connection) {
	conn.CA = []byte(os.Getenv(fencing.EnvCA))
	flags.StringVar(fence, "fence", "", "the Fence, as named by the pod's gpufence.dev/fence label")
	flags.StringSliceVar(&conn.Coordinators, "coordinator", nil, "`URLs` of the coordinators")
	flags.StringVar(&conn.CAFile, "ca-file", "", "`file` with the coordinators' CA, if $"+fencing.EnvCA+" does not hold it")
	flags.StringVar(&conn.AuthFile, "auth-file", "", "`file` with the pod's service-account token for the audience gpufence")
	program.FromEnv(flags, "fence", "coordinator", "ca-file", "auth-file")
}
