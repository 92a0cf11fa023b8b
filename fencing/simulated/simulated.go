//go:build simulation

// Package simulated lends the runner's deciding code to the simulation, which lies beside the coordinator's
// and so cannot import it. The build tag keeps it out of the API.
package simulated

import "github.com/gpufence/gpufence/fencing/internal/machine"

// Machine is machine.Machine.
type Machine = machine.Machine

// Config is machine.Config.
type Config = machine.Config

// Call is machine.Call.
type Call = machine.Call

// Flush is machine.Flush.
type Flush = machine.Flush

// Report is machine.Report.
type Report = machine.Report

// Process is machine.Process.
type Process = machine.Process

// NewMachine is machine.New.
func NewMachine(cfg Config) *Machine { return machine.New(cfg) }
