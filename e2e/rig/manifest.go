package rig

import (
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Container returns a container that asks for nvidia.com/RESOURCE and runs a command of plain words.
func Container(name, resourceName string, amount int, command string) core.Container {
	c := core.Container{Name: name, Image: "localhost/gpufrac-demo:dev", Command: strings.Fields(command)}
	if amount > 0 {
		c.Resources.Limits = core.ResourceList{
			core.ResourceName("nvidia.com/" + resourceName): *resource.NewQuantity(int64(amount), resource.DecimalSI),
		}
	}
	return c
}

// Manifest returns a pod whose containers are not restarted.
func Manifest(name string, containers ...core.Container) *core.Pod {
	return &core.Pod{
		TypeMeta:   meta.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: meta.ObjectMeta{Name: name},
		Spec:       core.PodSpec{Containers: containers, RestartPolicy: core.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(2))},
	}
}

// Asking returns a pod with one container, named main.
func Asking(name, resourceName string, amount int, command string) *core.Pod {
	return Manifest(name, Container("main", resourceName, amount, command))
}

// Fraction returns a pod with one container that asks for a fraction.
func Fraction(name string, percent int, command string) *core.Pod {
	return Asking(name, "gpu-fraction", percent, command)
}

// Sidecar makes an init container run on beside the others.
func Sidecar(c core.Container) core.Container {
	c.RestartPolicy = new(core.ContainerRestartPolicyAlways)
	return c
}
