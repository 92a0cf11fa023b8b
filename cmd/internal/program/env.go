package program

import (
	"errors"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const (
	envAnnotation = "environment"
	envPrefix     = "GPUFENCE_"
)

// serviceLink matches the variables that a kubelet makes for each Service in the pod's namespace.
var serviceLink = regexp.MustCompile(`_(SERVICE_(HOST|PORT)|PORT$|PORT_[0-9]+_)`)

// FromEnv lets environment variables stand in for flags that are not given: $GPUFENCE_CA_FILE for --ca-file.
func FromEnv(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		flag, variable := flags.Lookup(name), envPrefix+strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
		flag.Usage += " [$" + variable + "]"
		flag.Annotations = map[string][]string{envAnnotation: {variable}}
	}
}

func applyEnv(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		for _, variable := range flag.Annotations[envAnnotation] {
			if value := os.Getenv(variable); value != "" && !flag.Changed {
				if err := flag.Value.Set(value); err != nil {
					errs = append(errs, Usagef("$%s is %.80q: %w", variable, value, err))
				}
			}
		}
	})
	return errors.Join(errs...)
}

// UnknownVariables returns those in the environment that have our prefix, but stand for no flag of any command and are not among known.
func UnknownVariables(root *cobra.Command, known ...string) (unknown []string) {
	known = slices.Concat(known, variablesOf(root))
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if strings.HasPrefix(name, envPrefix) && !slices.Contains(known, name) && !serviceLink.MatchString(name) {
			unknown = append(unknown, name)
		}
	}
	return unknown
}

func variablesOf(cmd *cobra.Command) (names []string) {
	for _, flags := range []*pflag.FlagSet{cmd.Flags(), cmd.PersistentFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) { names = append(names, flag.Annotations[envAnnotation]...) })
	}
	for _, child := range cmd.Commands() {
		names = append(names, variablesOf(child)...)
	}
	return names
}
