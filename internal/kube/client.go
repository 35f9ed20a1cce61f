// Package kube is the daemon's view of the API server: its node's pods and
// config, and the Events, annotations and labels that it leaves. Nothing here blocks
// its caller, so the daemon works on while the API server is away.
package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"

	"gpufrac/internal/base/latest"
	"gpufrac/sharing"
)

// A Client serves one node. Without an API server it knows no pods and sends nothing.
type Client struct {
	// Pods holds the node's pods, by the UID that the kubelet uses.
	Pods latest.Value[Pods]
	// Node is nil until it is known.
	Node latest.Value[*core.Node]

	lookupWanted latest.Value[struct{}]
	lastLookup   latest.Value[lookup]

	snapshot    latest.Value[string]
	owner       sharing.Pod
	labels      latest.Value[map[string]string]
	api         *rest.RESTClient // nil without an API server
	node        string
	log         *slog.Logger
	events      record.EventBroadcaster
	recorder    record.EventRecorder
	annotations *annotationQueue
}

// Credentials come from the kubeconfig file or, if that is empty, the pod's service account.
func Credentials(kubeconfig string) (*rest.Config, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.UserAgent = "gpufrac"
	config.QPS, config.Burst = 50, 100
	return config, nil
}

// Connect uses those credentials. With none, it returns a client without an API server.
func Connect(kubeconfig, node string, log *slog.Logger) (*Client, error) {
	c := &Client{node: node, log: log}
	config, err := Credentials(kubeconfig)
	if clientcmd.IsEmptyConfig(err) && kubeconfig == "" {
		log.Warn("no API server: no Events, priorities or pod names")
		return c, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading the credentials for the API server: %w", err)
	}
	if node == "" {
		return nil, errors.New("set --node-name to this node's name in Kubernetes")
	}
	api, scheme, err := coreClient(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the API client: %w", err)
	}
	c.api = api
	c.events = record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{SpamKeyFunc: spamKey}))
	c.events.StartRecordingToSink(eventSink{api})
	c.recorder = c.events.NewRecorder(scheme, core.EventSource{Component: "gpufrac", Host: node})
	c.annotations = newAnnotationQueue()
	return c, nil
}

// Connected reports whether there is an API server to ask, not whether it answers.
func (c *Client) Connected() bool { return c.api != nil }

// Run follows the node and its pods, and sends annotations and labels, until ctx ends.
func (c *Client) Run(ctx context.Context) {
	if !c.Connected() {
		return
	}
	defer c.events.Shutdown()
	var workers sync.WaitGroup
	defer workers.Wait()
	defer c.annotations.queue.ShutDown()
	workers.Go(func() { c.sendAnnotations(ctx) })
	workers.Go(func() { c.followNode(ctx) })
	workers.Go(func() { c.serveLookups(ctx) })
	workers.Go(func() { c.sendLabels(ctx) })
	workers.Go(func() { c.sendSnapshots(ctx) })
	_, informer := c.watch("pods", "", "spec.nodeName", c.node, &core.Pod{}, cache.ResourceEventHandlerFuncs{
		AddFunc:    c.podAdded,
		UpdateFunc: c.podUpdated,
		DeleteFunc: c.podDeleted,
	})
	informer.RunWithContext(ctx)
}

// watch returns an informer on the objects whose field has that value.
func (c *Client) watch(resource, namespace, field, value string, kind runtime.Object, handler cache.ResourceEventHandler) (cache.Store, cache.Controller) {
	return cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(c.api, resource, namespace, fields.OneTermEqualSelector(field, value)),
		ObjectType:    kind,
		Handler:       handler,
		Transform:     summarize,
	})
}
