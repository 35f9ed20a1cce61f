//go:build cluster

// Package cluster tests the chart and the image on the real cluster that cluster.sh starts, with three nodes of two GPUs.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"gpufrac/e2e/rig"
)

// A cluster gives one test the default namespace, and empties it afterwards. Its failures end the test.
type cluster struct {
	*kubernetes.Clientset
	t      testing.TB
	ctx    context.Context //nolint:containedctx // it would be the first argument of every helper
	config *rest.Config

	emulated bool // node1 is a virtual machine
}

// connect keeps new pods to node1.
func connect(t testing.TB) cluster {
	t.Helper()
	c := connectAny(t)
	if c.nodeCount() > 1 {
		const others = " --selector kubernetes.io/hostname!=node1"
		c.kubectl("cordon" + others)
		t.Cleanup(func() { c.kubectl("uncordon" + others) })
	}
	return c
}

// connectAll is for a test that uses all three nodes.
func connectAll(t testing.TB) cluster {
	t.Helper()
	c := connectAny(t)
	c.want(c.nodeCount() == 3, "this test needs three nodes: make cluster-down e2e")
	return c
}

func (c cluster) nodeCount() int {
	c.t.Helper()
	return len(must(c.CoreV1().Nodes().List(c.ctx, meta.ListOptions{}))(c.t).Items)
}

func connectAny(t testing.TB) cluster {
	t.Helper()
	_, err := os.Stat(rig.Path("build/cluster/node1/vm"))
	c := cluster{t: t, ctx: context.Background(), emulated: err == nil}
	c.config = must(clientcmd.BuildConfigFromFlags("", rig.Path("build/cluster/kubeconfig")))(t)
	c.config.Dial = dial
	c.config.QPS = -1
	c.Clientset = must(kubernetes.NewForConfig(c.config))(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(script("run kubectl get pods,events -A -o wide", nil))
			t.Log(script("run kubectl -n gpufrac logs --tail 30 --prefix -l app.kubernetes.io/name=gpufrac", nil))
		}
		c.clear()
		c.configure("version: v1")
		c.forgetSpareUnits()
		c.allocatable("gpu-fraction", 100*gpusPerNode(t))
	})
	return c
}

func gpusPerNode(t testing.TB) int64 {
	if _, err := os.Stat(rig.Path("build/cluster/real-driver")); err == nil {
		return 1
	}
	count, _, _ := strings.Cut(string(must(os.ReadFile(rig.Path("build/cluster/gpus")))(t)), "x")
	return must(strconv.ParseInt(count, 10, 64))(t)
}

// dial connects from inside the cluster's network.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	holder, err := os.ReadFile(rig.Path("build/cluster/control/pid"))
	if err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	outside, err1 := os.Open("/proc/thread-self/ns/net")
	inside, err2 := os.Open("/proc/" + strings.TrimSpace(string(holder)) + "/ns/net")
	defer outside.Close()
	defer inside.Close()
	if err := errors.Join(err1, err2, unix.Setns(int(inside.Fd()), unix.CLONE_NEWNET)); err != nil {
		return nil, err
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	return conn, errors.Join(err, unix.Setns(int(outside.Fd()), unix.CLONE_NEWNET))
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func (c cluster) must(err error) {
	c.t.Helper()
	must(0, err)(c.t)
}

func (c cluster) want(ok bool, format string, args ...any) {
	c.t.Helper()
	c.must(rig.Want(ok, format, args...))
}

func (c cluster) await(check func() error) {
	c.t.Helper()
	c.must(rig.Await(func() error {
		err := check()
		if err != nil && c.emulated {
			time.Sleep(2 * time.Second) // asked any more often, such a node does little but answer
		}
		return err
	}))
}

// script runs cluster.sh with arguments of plain words.
func script(args string, input any) (string, error) { return scriptOn("node1", args, input) }

func scriptOn(node, args string, input any) (string, error) {
	cmd := exec.Command(rig.Path("e2e/cluster/cluster.sh"), strings.Fields(args)...)
	data, err := json.Marshal(input)
	cmd.Dir = rig.Path(".")
	cmd.Stdin = strings.NewReader(string(data))
	cmd.Env = append(os.Environ(), "NODE="+node)
	output, failure := cmd.CombinedOutput()
	if failure != nil {
		err = fmt.Errorf("%s: %w: %s", args, failure, output)
	}
	return string(output), err
}

func (c cluster) kubectl(args string) string {
	c.t.Helper()
	return must(script("run kubectl "+args, nil))(c.t)
}

func (c cluster) get(url string) (string, error) {
	response, err := (&http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}).Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func (c cluster) configure(config string) {
	c.t.Helper()
	configMap := &core.ConfigMap{ObjectMeta: meta.ObjectMeta{Name: "gpufrac"}, Data: map[string]string{"default": config}}
	configMaps := c.CoreV1().ConfigMaps("gpufrac")
	configMap.ObjectMeta = must(configMaps.Get(c.ctx, "gpufrac", meta.GetOptions{}))(c.t).ObjectMeta
	must(configMaps.Update(c.ctx, configMap, meta.UpdateOptions{}))(c.t)
}

func (c cluster) allocatable(resource string, want int64) {
	c.t.Helper()
	c.allocatableOn("node1", resource, want)
}

func (c cluster) allocatableOn(name, resource string, want int64) {
	c.t.Helper()
	c.await(func() error {
		node := must(c.CoreV1().Nodes().Get(c.ctx, name, meta.GetOptions{}))(c.t)
		got := node.Status.Allocatable[core.ResourceName("nvidia.com/"+resource)]
		return rig.Want(got.Value() == want, "%s has %s of %s, want %d", name, &got, resource, want)
	})
}

// daemon returns node1's daemon, once it is ready.
func (c cluster) daemon() (pod core.Pod) {
	c.t.Helper()
	c.await(func() error {
		options := meta.ListOptions{FieldSelector: "spec.nodeName=node1", LabelSelector: "app.kubernetes.io/component=daemon"}
		for _, pod = range must(c.CoreV1().Pods("gpufrac").List(c.ctx, options))(c.t).Items {
			if statuses := pod.Status.ContainerStatuses; pod.DeletionTimestamp == nil && len(statuses) > 0 && statuses[0].Ready {
				return nil
			}
		}
		return errors.New("no daemon is ready")
	})
	return pod
}

func (c cluster) metric(want float64, name string, labels ...string) {
	c.t.Helper()
	c.await(func() error {
		text, err := c.get("http://" + c.daemon().Status.PodIP + ":9400/metrics")
		return errors.Join(err, rig.Scrape(text).Within(want, want, name, labels...))
	})
}

// gpus returns what the simulated driver has on each GPU of node1.
func (c cluster) gpus() []rig.GPU {
	c.t.Helper()
	return c.gpusOf("node1")
}

func (c cluster) gpusOf(node string) (gpus []rig.GPU) {
	c.t.Helper()
	c.must(json.Unmarshal([]byte(must(scriptOn(node, "run gpusim status", nil))(c.t)), &gpus))
	return gpus
}
