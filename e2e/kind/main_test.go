//go:build kind

// Package kind installs a release on a real kind cluster, and kills agents, nodes and leaders under running jobs.
//
// KIND_NODE_IMAGE chooses the node image. With GPUFENCE_KEEP_CLUSTER set, the cluster is kept, and used again.
// With -short, only the tests that do not call slow are run, on a single installation with steady timings.
package kind

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/kind/pkg/apis/config/v1alpha4"
	"sigs.k8s.io/kind/pkg/cluster"
	"sigs.k8s.io/kind/pkg/cluster/nodeutils"

	"github.com/gpufence/gpufence/e2e/internal/tools"
)

const (
	clusterName  = "gpufence-e2e"
	controlPlane = clusterName + "-control-plane"
	poolLabel    = "example.com/gpu"
	// sharedMount is where every worker has the shared folder.
	sharedMount = "/shared"
	// pythonMount is where they have the environment with PyTorch.
	pythonMount = "/python"
)

var workers = []string{clusterName + "-worker", clusterName + "-worker2", clusterName + "-worker3"}

// env is the cluster that all tests share.
var env struct {
	provider                                        *cluster.Provider
	root, shared, kubeconfig, helm, kubectl, python string
	// dist is a release's folder, outside the checkout.
	dist   string
	config *rest.Config
	kube   client.Client
}

func TestMain(m *testing.M) {
	tearDown, err := setUp(context.Background())
	code := 1
	if err == nil {
		code = m.Run()
	}
	if err = errors.Join(err, tearDown()); err != nil {
		log.Fatal(err)
	}
	os.Exit(code)
}

// slow leaves a test out of `make e2e-quick`. It is the first line of every test that CI can do without.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("left to make e2e") // e2e/summary counts these apart from other skips
	}
}

func setUp(ctx context.Context) (tearDown func() error, err error) {
	cache, err := os.UserCacheDir()
	dir := filepath.Join(cache, "gpufence", clusterName)
	env.shared, env.kubeconfig = filepath.Join(dir, "shared"), filepath.Join(dir, "kubeconfig")
	env.dist = filepath.Join(dir, "dist")
	env.provider = cluster.NewProvider(cluster.ProviderWithDocker())
	remove := func() error { return errors.Join(env.provider.Delete(clusterName, env.kubeconfig), os.RemoveAll(dir)) }
	keep := os.Getenv("GPUFENCE_KEEP_CLUSTER") != ""
	if tearDown = remove; keep {
		tearDown = func() error { return nil }
	}

	for _, step := range []func() error{
		func() error { return err },
		func() error { env.root, err = tools.Root(ctx); return err },
		func() error { env.helm, err = tools.Find(ctx, "helm", "kubernetes-helm"); return err },
		func() error { env.kubectl, err = tools.Find(ctx, "kubectl", "kubernetes-client"); return err },
		func() error { env.python, err = tools.Python(ctx); return err },
		func() error { return buildImages(ctx) },
		func() error {
			if existing, err := env.provider.List(); err != nil || keep && slices.Contains(existing, clusterName) {
				return err
			}
			// kind gives its nodes a fixed 30 s to boot, which a busy machine or a cold disk can miss.
			for tries := 1; ; tries++ {
				err := errors.Join(remove(), createCluster())
				if err == nil || tries == 4 {
					return err
				}
				log.Print("trying again: ", err)
			}
		},
		func() error { return buildRelease(ctx) },
		func() error { return loadImages(ctx, filepath.Join(dir, "images.tar")) },
		connect,
	} {
		if err := step(); err != nil {
			return tearDown, err
		}
	}
	return tearDown, nil
}

func buildImages(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "gpufence-trainer-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := errors.Join(
		tools.Build(ctx, dir, false, "./e2e/trainer"),
		os.WriteFile(filepath.Join(dir, "Dockerfile"), []byte("FROM scratch\nCOPY trainer /\nUSER 65532\n"), 0o644),
	); err != nil {
		return err
	}
	_, trainerErr := tools.Output(ctx, "docker", "build", "--tag", "gpufence-trainer:e2e", dir)
	return errors.Join(trainerErr, buildLibcImage(ctx))
}

func createCluster() error {
	if err := errors.Join(os.MkdirAll(env.shared, 0o777), os.Chmod(env.shared, 0o777)); err != nil {
		return err
	}
	mounts := []v1alpha4.Mount{{HostPath: env.shared, ContainerPath: sharedMount}, {HostPath: env.python, ContainerPath: pythonMount, Readonly: true}}
	config := &v1alpha4.Cluster{Nodes: []v1alpha4.Node{{Role: v1alpha4.ControlPlaneRole}}}
	for range workers {
		config.Nodes = append(config.Nodes, v1alpha4.Node{Role: v1alpha4.WorkerRole, Labels: map[string]string{poolLabel: "true"}, ExtraMounts: mounts})
	}
	log.Print("creating the kind cluster")
	return env.provider.Create(clusterName,
		cluster.CreateWithV1Alpha4Config(config),
		cluster.CreateWithNodeImage(os.Getenv("KIND_NODE_IMAGE")),
		cluster.CreateWithKubeconfigPath(env.kubeconfig),
		cluster.CreateWithWaitForReady(3*time.Minute))
}

func loadImages(ctx context.Context, archive string) error {
	if _, err := tools.Output(ctx, "docker", "save", "--output", archive, "gpufence-trainer:e2e", libcImage); err != nil {
		return err
	}
	return loadArchives(archive, released("-image-"+runtime.GOARCH+".tar"))
}

func loadArchives(paths ...string) error {
	nodes, err := env.provider.ListInternalNodes(clusterName)
	for _, node := range nodes {
		for _, path := range paths {
			file, err := os.Open(path)
			if err != nil {
				return err
			}
			if err := errors.Join(nodeutils.LoadImageArchive(node, file), file.Close()); err != nil {
				return fmt.Errorf("load images into %s: %w", node, err)
			}
		}
	}
	return err
}

func connect() (err error) {
	if env.config, err = clientcmd.BuildConfigFromFlags("", env.kubeconfig); err != nil {
		return err
	}
	env.config.QPS, env.config.Timeout = -1, 20*time.Second
	env.kube, err = client.New(env.config, client.Options{})
	return err
}
