package metrics

import (
	"cmp"
	"io"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"gpufrac/sharing"
)

// A Snapshot is what one scrape shows. A nil figure is left out.
type Snapshot struct {
	DriverVersion string
	GPUs          []GPU
	Containers    []Container
	Pods          []Pod
	Kills         []Kill // oldest first
	Accounts      *Accounts
	Waiting       int
	NeverFitting  int
	Paused        int
	Spare         map[string]int // by resource
	ConfigValid   bool
	GateUp        bool
	InterposerUp  *bool
}

// GPU holds the figures of one GPU.
type GPU struct {
	sharing.GPU
	Mode                            string
	Healthy                         bool
	Allocated                       float64
	Reserved                        int64
	Used, Unclaimed                 *float64
	Utilization, Temperature, Power *float64
	XIDs                            map[int]int
	Instances                       map[string]int // by MIG profile
	MPSUp                           *bool
}

// A Tenant is one container on one GPU.
type Tenant struct {
	GPU       int
	UUID      string
	Pod       sharing.Pod
	Container string
}

// Info is what queries group tenants by. The workload is empty if the API server has not told of the pod.
type Info struct{ Model, Resource, WorkloadKind, Workload string }

// Container holds the figures of one tenant.
type Container struct {
	Tenant
	Info
	Share               float64
	Paused              bool
	Limit, Used, Peak   *float64
	Utilization, Idle   *float64
	Denied, Throttled   *float64
	Loan                *Loan  // nil on a GPU that lends nothing
	MemoryBy, ComputeBy string // the enforcement that it really has

	// ComputeShare and ComputeLimit are the parts of the GPU's time that are in force.
	ComputeShare, ComputeLimit *float64
	Sensitive                  bool
	Misreports                 bool // NVML credits it with far more time than its interposer reports
}

// A Loan has a tenant's figures on a GPU that lends memory.
type Loan struct {
	Request, Borrowed, Swapped int64
	MayBorrow                  bool // it has the interposer for that
	Wakes, TakeBacks           int
}

// Pod is what a pod holds of one GPU, where that is not the sum of its containers' shares. Its Container is empty.
type Pod struct {
	Tenant
	Allocated float64
}

// Kill counts a tenant's kills, with its use and its cap at the last one.
type Kill struct {
	Tenant
	Info
	Count       int
	Used, Limit int64
}

// NewBindDuration returns the histogram of how long pods take to be bound.
func NewBindDuration() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "gpufrac_bind_duration_seconds",
		Help:    "Time from a pod's joining the queue to its binding, any wait for room included.",
		Buckets: []float64{0.001, 0.005, 0.025, 0.1, 1, 5, 30, 120, 600, 3600},
	})
}

// NewWakeDuration returns the histogram of how long swapped pods wait for their GPUs.
func NewWakeDuration() prometheus.Histogram {
	return prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "gpufrac_wake_duration_seconds",
		Help:    "Time from a swapped pod's call to CUDA until it runs again, any wait for room included.",
		Buckets: []float64{0.1, 0.5, 1, 2.5, 5, 10, 30, 120, 600, 3600},
	})
}

func (s Snapshot) write(out io.Writer) {
	node := series{page: pages.Get().(page)}
	defer node.page.flush(out)
	node.gauge("config_valid", "1 if the latest config is in force, 0 if it was refused.", zeroOrOne(s.ConfigValid))
	node.gauge("gate_up", "1 if waiting pods are held through the runtime's NRI, and so show no error.", zeroOrOne(s.GateUp))
	if s.InterposerUp != nil {
		node.gauge("interposer_up", "1 if the interposer is installed and works on this driver.", zeroOrOne(*s.InterposerUp))
	}
	const waiting = "Containers that have no GPU: for lack of room, because they can never fit, or because they are paused."
	node.with("reason", "paused").gauge("waiting_containers", waiting, new(float64(s.Paused)))
	node.with("reason", "no_room").gauge("waiting_containers", waiting, new(float64(s.Waiting)))
	node.with("reason", "never_fits").gauge("waiting_containers", waiting, new(float64(s.NeverFitting)))
	for resource, units := range s.Spare {
		node.with("resource", resource).gauge("spare_units", "Units beyond its GPUs' own that the node keeps for pods that may be paused, and for gangs.", new(float64(units)))
	}

	if s.Accounts != nil {
		s.Accounts.collect(node)
	}
	for _, g := range s.GPUs {
		gpu := node.with("gpu", strconv.Itoa(g.Index), "uuid", g.UUID)
		gpu.gauge("gpu_healthy", "0 from a fault until the GPU has passed its check.", zeroOrOne(g.Healthy))
		if g.Missing != "" {
			continue
		}
		gpu.with("model", g.Name, "driver", s.DriverVersion, "mode", g.Mode).gauge("gpu_info", "Always 1.", new(1.0))
		if g.MPSUp != nil {
			gpu.gauge("gpu_mps_up", "1 if its MPS control daemon takes clients.", zeroOrOne(*g.MPSUp))
		}
		for profile, count := range g.Instances {
			gpu.with("profile", profile).gauge("gpu_mig_instances", "MIG instances that exist.", new(float64(count)))
		}
		if g.Memory > 0 {
			gpu.gauge("gpu_memory_total_bytes", "Memory that processes can use: the total less the driver's reservation.", new(float64(g.Memory)))
		}
		if g.Reserved > 0 {
			gpu.gauge("gpu_memory_reserved_bytes", "The part of the total that the config keeps for the host.", new(float64(g.Reserved)))
		}
		gpu.gauge("gpu_memory_used_bytes", "Memory in use.", g.Used)
		gpu.gauge("gpu_memory_unclaimed_bytes", "Memory held by processes that have no binding on the GPU.", g.Unclaimed)
		gpu.gauge("gpu_utilization_ratio", "Share of time in which a kernel ran.", g.Utilization)
		gpu.gauge("gpu_allocated_ratio", "Share of the GPU that is bound to containers.", &g.Allocated)
		gpu.gauge("gpu_temperature_celsius", "Temperature of the GPU's die.", g.Temperature)
		gpu.gauge("gpu_power_watts", "Power draw.", g.Power)
		for xid, count := range g.XIDs {
			gpu.with("xid", strconv.Itoa(xid)).counter("gpu_xid_errors_total", "XID errors raised.", new(float64(count)))
		}
	}
	for _, c := range distinct(s.Containers, func(c Container) Tenant { return c.Tenant }) {
		container := node.of(c.Tenant)
		container.info("container_info", c.Info)
		container.gauge("container_memory_used_bytes", "GPU memory held by the container's processes.", c.Used)
		container.gauge("container_memory_peak_bytes", "The most that any sample has shown it to hold.", c.Peak)
		container.gauge("container_memory_limit_bytes", "Its cap, or the size of its whole GPU or its MIG instances.", c.Limit)
		container.gauge("container_utilization_ratio", "Share of the GPU's time that its kernels took.", c.Utilization)
		container.gauge("container_share_ratio", "Share of the GPU that it was granted.", &c.Share)
		container.gauge("container_paused", "1 while it is paused, and its share is free for others.", zeroOrOne(c.Paused))
		container.gauge("container_idle_seconds", "Time since it last ran a kernel, or since it was first seen.", c.Idle)
		container.counter("container_allocations_denied_total", "Allocations that the interposer refused, as the container tells it.", c.Denied)
		container.counter("container_throttled_seconds_total", "Time that its processes were held back, as the container tells it.", c.Throttled)
		container.gauge("container_compute_share_ratio", "Share of the GPU's time that it is sure of while it is busy.", c.ComputeShare)
		container.gauge("container_compute_limit_ratio", "Share of the GPU's time that it never exceeds.", c.ComputeLimit)
		container.gauge("container_latency_sensitive", "1 if its work goes before its neighbours'. It is absent otherwise.", oneOrNothing(c.Sensitive))
		container.gauge("container_time_misreported", "1 while NVML credits it with far more time than its interposer reports. It is absent otherwise.", oneOrNothing(c.Misreports))
		if l := c.Loan; l != nil {
			container.gauge("container_memory_request_bytes", "The memory that it is guaranteed.", new(float64(l.Request)))
			container.gauge("container_memory_borrowed_bytes", "What it holds beyond its request.", new(float64(l.Borrowed)))
			container.gauge("container_memory_swapped_bytes", "Its GPU memory that is in the host's, while it is swapped out or paused.", new(float64(l.Swapped)))
			container.gauge("container_may_borrow", "1 if all of its processes have the interposer that can ask for memory.", zeroOrOne(l.MayBorrow))
			container.counter("container_wakes_total", "Times that it was woken after a swap.", new(float64(l.Wakes)))
			container.counter("container_take_backs_total", "Times that it was paused or killed for memory that it had borrowed.", new(float64(l.TakeBacks)))
		}
		container.with("memory", c.MemoryBy, "compute", c.ComputeBy).gauge("container_enforcement_info", "Always 1.", new(1.0))
	}
	for _, p := range distinct(s.Pods, func(p Pod) Tenant { return p.Tenant }) {
		pod := node.with("gpu", strconv.Itoa(p.GPU), "uuid", p.UUID, "namespace", p.Pod.Namespace, "pod", cmp.Or(p.Pod.Name, p.Pod.UID))
		pod.gauge("pod_allocated_ratio", "Share of the GPU that the pod holds, where that is not the sum of its containers' shares.", &p.Allocated)
	}
	for _, k := range distinct(s.Kills, func(k Kill) Tenant { return k.Tenant }) {
		kill := node.of(k.Tenant)
		kill.info("memory_kill_info", k.Info)
		kill.counter("memory_kills_total", "Times that a container was killed for going over its cap.", new(float64(k.Count)))
		kill.gauge("memory_kill_used_bytes", "What it held at the last kill.", new(float64(k.Used)))
		kill.gauge("memory_kill_limit_bytes", "Its cap at the last kill.", new(float64(k.Limit)))
	}
}

// of labels a tenant. A pod whose name is not known goes by its UID.
func (s series) of(t Tenant) series {
	if t.Pod.Name == "" {
		t.Pod.Name = t.Pod.UID
	}
	return s.with("gpu", strconv.Itoa(t.GPU), "uuid", t.UUID, "namespace", t.Pod.Namespace, "pod", t.Pod.Name, "container", t.Container)
}

func (s series) info(name string, i Info) {
	s.with("model", i.Model, "resource", i.Resource, "workload_kind", i.WorkloadKind, "workload", i.Workload).gauge(name, "Always 1.", new(1.0))
}

// distinct keeps the last of the items that would have the same labels, as a StatefulSet's old and new pod do.
func distinct[T any](items []T, tenant func(T) Tenant) []T {
	kept, places := make([]T, 0, len(items)), make(map[Tenant]int, len(items))
	for _, item := range items {
		t := tenant(item)
		if t.Pod.Name != "" {
			t.Pod.UID = ""
		}
		if at, seen := places[t]; seen {
			kept[at] = item
		} else {
			places[t] = len(kept)
			kept = append(kept, item)
		}
	}
	return kept
}
