package operate

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpufence/gpufence/cmd/gpufence/internal/operate/cluster"
	"github.com/gpufence/gpufence/cmd/gpufence/internal/operate/explain"
	"github.com/gpufence/gpufence/cmd/gpufence/internal/operate/page"
	"github.com/gpufence/gpufence/cmd/gpufence/internal/operate/view"
	"github.com/gpufence/gpufence/cmd/internal/program"
	"github.com/gpufence/gpufence/coordinator/api/v1alpha1"
)

type revokeCommand struct{ act }

func newRevoke(env Env) *cobra.Command {
	r := &revokeCommand{}
	r.Env = env
	cmd := &cobra.Command{
		Use:   "revoke FENCE --reason TEXT",
		Short: "End a Fence's attempt, and restart its job under the next token",
		Long: `End the running attempt of a Fence, named as NAME or NAMESPACE/NAME. Its commands get
SIGTERM and time for a last save, and start again in the same pods from the last
checkpoint. It does not stop the job for good: for that, delete the workload.`,
		Example:           `  gpufence revoke research/llama --reason "NCCL has hung since 09:40"`,
		Args:              oneName("a Fence"),
		ValidArgsFunction: r.completingOne(r.fenceNames),
		RunE:              func(cmd *cobra.Command, args []string) error { return r.run(cmd.Context(), args[0]) },
	}
	r.bindNamespace(cmd, "namespace of the Fence (default: the context's)")
	r.bind(cmd)
	return cmd
}

func (r *revokeCommand) run(ctx context.Context, name string) error {
	subject, err := explain.Parse(name)
	switch {
	case err != nil:
		return program.Usage(err)
	case subject.Kind == explain.Host:
		return program.Usagef("only a Fence can be revoked; to move jobs off a host, drain its Node")
	case subject.Namespace != "" && r.namespace != "" && subject.Namespace != r.namespace:
		return program.Usagef("%s is not in namespace %s, which -n names", name, r.namespace)
	}
	if err := r.begin(ctx); err != nil {
		return err
	}
	fence, err := r.find(ctx, cmp.Or(subject.Namespace, r.scope(r.client.Namespace)), subject.Name)
	if err != nil {
		return err
	}
	name, status := cluster.FullName(fence), fence.Status
	if !status.Running() {
		return fmt.Errorf("%s has no running attempt to revoke: %s", name, view.Doing(status, r.style()))
	}
	saved, err := r.carryOut(ctx, plan{
		consequences: []string{
			fmt.Sprintf("Attempt %d of %s (token %s) has %s, on %s.", status.Attempt, name, status.Token, page.Count(len(status.Seats), "seat"), page.Names(view.SeatedHosts(status))),
			"Revoking it asks its commands for a last save, and then starts them again. If they make none, the work since their last checkpoint or snapshot is lost.",
		},
		question: "Revoke it?",
		save:     func(request v1alpha1.Request, dryRun bool) error { return r.client.Revoke(ctx, fence, request, dryRun) },
	})
	if !saved {
		return err
	}
	return r.follow(ctx, fence)
}

// find never acts on a namesake in another namespace, but points to it.
func (r *revokeCommand) find(ctx context.Context, namespace, name string) (v1alpha1.Fence, error) {
	fence, err := r.client.Fence(ctx, namespace, name)
	if !apierrors.IsNotFound(err) {
		return fence, err
	}
	var namesakes []string
	all, _ := r.client.Fences(ctx, metav1.NamespaceAll)
	for _, other := range all {
		if other.Name == name {
			namesakes = append(namesakes, cluster.FullName(other))
		}
	}
	return fence, fmt.Errorf("there is no Fence named %q in namespace %s%s", name, namespace, page.If(len(namesakes) > 0, "; did you mean "+page.Names(namesakes)+"?"))
}

// follow reports the end of the attempt, and then the next grant.
func (r *revokeCommand) follow(ctx context.Context, fence v1alpha1.Fence) error {
	attempt, status := fence.Status.Attempt, fence.Status
	until := func(holds func() bool) func(context.Context) bool {
		return func(ctx context.Context) bool {
			if now, err := r.client.Fence(ctx, fence.Namespace, fence.Name); err == nil {
				status = now.Status
			}
			return holds()
		}
	}
	if err := r.awaitEffect(ctx, "the next leader will end that attempt", until(func() bool { return status.Attempt != attempt || !status.Running() })); err != nil {
		return err
	}
	if end := status.LastEnd; end != nil && end.Attempt == attempt && end.Reason != v1alpha1.ReasonRevoked {
		r.say("Attempt %d had ended already: %s.", attempt, end.Message)
	} else {
		r.say("Attempt %d has ended.", attempt)
	}
	await(ctx, r.timeout, until(func() bool { return status.WaitingSince == nil }))
	if status.Running() {
		r.say("Attempt %d is running, with token %s.", status.Attempt, status.Token)
	} else {
		r.say("No attempt has followed yet: %s.", view.Doing(status, r.style()))
	}
	return nil
}
