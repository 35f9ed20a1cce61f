package kube

import (
	"context"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// coreClient returns a client of the core API group, and its scheme. client-go's typed clients would link every other group
// into the daemon, and make it half as large again.
func coreClient(config *rest.Config) (*rest.RESTClient, *runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	if err := core.AddToScheme(scheme); err != nil {
		return nil, nil, err
	}
	config.APIPath = "/api"
	config.GroupVersion = &core.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	return client, scheme, err
}

// An eventSink is where client-go's recorder sends Events.
type eventSink struct{ api rest.Interface }

func (s eventSink) Create(e *core.Event) (*core.Event, error) {
	return sendEvent(s.api.Post().Namespace(e.Namespace).Body(e))
}

func (s eventSink) Update(e *core.Event) (*core.Event, error) {
	return sendEvent(s.api.Put().Namespace(e.Namespace).Name(e.Name).Body(e))
}

func (s eventSink) Patch(e *core.Event, patch []byte) (*core.Event, error) {
	return sendEvent(s.api.Patch(types.StrategicMergePatchType).Namespace(e.Namespace).Name(e.Name).Body(patch))
}

func sendEvent(request *rest.Request) (*core.Event, error) {
	var stored core.Event
	return &stored, request.Resource("events").Do(context.Background()).Into(&stored)
}
