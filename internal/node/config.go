package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"gpufrac/internal/kube"
	"gpufrac/internal/profile"
	"gpufrac/nvml"
	"gpufrac/sharing"
)

// configPatience is how long a node that has never had a config waits for the API server.
const configPatience = 5 * time.Second

type configState struct {
	inForce sharing.Config
	plan    sharing.Plan
	usable  bool  // inForce is somebody's choice, and may be advertised
	refusal error // why the latest text is not in force

	good   *profile.Text // the last text that suited this node's GPUs
	text   profile.Text  // the inputs that the above was made from
	driver *nvml.Driver
}

// The last good config is kept as it was written: its own version key is its format's.
func (n *Node) savedConfigPath() string { return filepath.Join(n.opts.StateDir, "config.yaml") }

// loadConfig starts from the last good config, so that a restart waits for nobody.
func (n *Node) loadConfig() (err error) {
	if n.config.inForce, err = n.parse(profile.Defaults); err != nil {
		return err
	}
	if data, err := os.ReadFile(n.savedConfigPath()); err == nil {
		text := profile.Text{Origin: n.savedConfigPath(), Data: string(data)}
		if config, err := n.parse(text); err == nil {
			n.config = configState{inForce: config, usable: true, good: &text}
		}
	}
	return nil
}

func (n *Node) parse(text profile.Text) (sharing.Config, error) {
	if text.Problem != "" {
		return sharing.Config{}, errors.New(text.Problem)
	}
	config, err := sharing.ParseConfig([]byte(text.Data))
	if err == nil {
		err = n.opts.Override(&config)
	}
	return config, cmp.Or(err, config.Unsupported())
}

// try puts text in force if it suits the GPUs.
func (n *Node) try(text profile.Text, gpus []sharing.GPU) error {
	config, err := n.parse(text)
	if err != nil {
		return fmt.Errorf("%s: %w", text.Origin, err)
	}
	plan, err := sharing.NewPlan(config, gpus)
	if err != nil {
		return fmt.Errorf("%s: %w", text.Origin, err)
	}
	n.config.inForce, n.config.plan, n.config.usable = config, plan, true
	return nil
}

// reconfigure follows a change of the config or of the GPUs.
func (n *Node) reconfigure(w *world) {
	c, text := &n.config, w.text
	if text == (profile.Text{}) && c.good != nil {
		text = *c.good
	} else if text == (profile.Text{}) && w.now.Sub(n.started) > configPatience {
		text = profile.Defaults
	}
	if text == (profile.Text{}) || text == c.text && w.Driver == c.driver {
		return
	}
	var gpus []sharing.GPU
	if w.Driver != nil {
		gpus = w.Driver.GPUs()
	}
	before := c.refusal
	c.text, c.driver = text, w.Driver
	defer n.configureWatcher(false)

	if c.refusal = n.try(text, gpus); c.refusal == nil {
		if w.Driver != nil {
			n.accept(text, before != nil)
		}
		return
	}
	outcome := "the last good config stays in force"
	if c.good == nil || n.try(*c.good, gpus) != nil {
		c.plan, c.usable, outcome = sharing.Plan{}, false, "no GPU is offered until that is mended"
	}
	if before == nil || before.Error() != c.refusal.Error() {
		n.log.Error("config refused", "error", c.refusal, "outcome", outcome)
		n.kube.NodeEvent(kube.Warning, "GPUConfigRefused", fmt.Sprintf("%v; %s", c.refusal, outcome))
	}
}

// accept announces a config that has been tried on the GPUs, and keeps it as the last good one.
func (n *Node) accept(text profile.Text, mended bool) {
	c := &n.config
	changed := c.good == nil || c.good.Data != text.Data
	c.good = &text
	n.log.Info("config in force", "origin", text.Origin)
	for _, offer := range c.plan.Offers {
		n.log.Info("GPU offered", "gpu", offer.Index, "uuid", offer.UUID, "as", offer.String())
	}
	for _, warning := range c.plan.Warnings {
		n.log.Warn("config warning", "warning", warning)
		n.kube.NodeEvent(kube.Warning, "GPUConfigWarning", warning)
	}
	if changed || mended {
		n.kube.NodeEvent(kube.Normal, "GPUConfigApplied", "now following "+text.Origin)
	}
	if !changed {
		return
	}
	path := n.savedConfigPath()
	if err := cmp.Or(os.MkdirAll(n.opts.StateDir, 0o755), os.WriteFile(path+".new", []byte(text.Data), 0o600)); err != nil {
		n.log.Warn("cannot save the config for the next start", "error", err)
	} else if err := os.Rename(path+".new", path); err != nil {
		n.log.Warn("cannot save the config for the next start", "error", err)
	}
}
