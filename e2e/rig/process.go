package rig

import (
	"bytes"
	"os/exec"
	"sync"
	"syscall"
)

// A Process is a program that the rig has started.
type Process struct {
	PID int

	cmd    *exec.Cmd
	output output
	done   chan struct{}
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(data []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(data)
}

// StartProcess starts cmd and collects what it prints. It does not outlive its caller.
func StartProcess(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p.PID = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(p.done)
	}()
	return p, nil
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	p.output.mu.Lock()
	defer p.output.mu.Unlock()
	return p.output.text.String()
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Wait returns the exit status as a shell would give it: 137 after SIGKILL.
func (p *Process) Wait() int {
	<-p.done
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return p.cmd.ProcessState.ExitCode()
}

// End sends a signal, unless the process has exited, and waits for it.
func (p *Process) End(signal syscall.Signal) int {
	_ = p.cmd.Process.Signal(signal)
	return p.Wait()
}
