package goodput

import (
	"fmt"
	"math"
	"time"

	"github.com/gpufence/gpufence/cmd/gpufence/internal/operate/page"
)

const (
	unknown = "unknown"
	// shownLines bounds each table, unless the page is wide.
	shownLines = 10
)

// Print lays the report out for people.
func (r Report) Print(p *page.Page) {
	p.Row("Period:", page.Moment(r.From)+" to "+page.Moment(r.To))
	if len(r.Jobs) == 0 {
		p.Line("No fenced job is known to have run in that time.")
		p.Notes(r.Notes)
		return
	}
	r.printSummary(p)
	held, losses := printHeld, printLosses
	if !r.Total.countsGPUs() {
		held, losses = printHeldTime, printLostTime
	}
	held(p, "JOB", r.Jobs)
	held(p, "NAMESPACE", r.Namespaces)
	losses(p, "CAUSE", r.Causes)
	losses(p, "HOST", r.Hosts)
	printAdvice(p, r.Advice)
	p.Break()
	if r.Total.countsGPUs() {
		p.Line("TIME LOST is by the clock. The other losses, and idle spares, are in GPU-hours.")
	}
	for _, assumption := range r.Assumptions {
		p.Line(assumption)
	}
	p.Notes(r.Notes)
}

func (r Report) printSummary(p *page.Page) {
	t := r.Total
	if !t.countsGPUs() {
		p.Row("Goodput:", fmt.Sprintf("%s of %s", t.goodput(), span(t.Hours)))
		p.Row("Lost:", fmt.Sprintf("%s in %s", t.atLeast(span(t.LostHours)), page.Count(int(t.Interruptions), "interruption")))
		return
	}
	p.Row("Goodput:", fmt.Sprintf("%s of %s GPU-hours", t.goodput(), figure(t.GPUHours)))
	p.Row("Lost:", fmt.Sprintf("%s GPU-hours in %s: detection %s, waiting %s, starting %s, redoing %s", t.lost(), page.Count(int(t.Interruptions), "interruption"),
		figure(t.Detection), figure(t.Waiting), figure(t.Starting), figure(t.Redoing)))
	p.Row("Idle spares:", figure(t.SpareGPUHours)+" GPU-hours more")
	if s := r.Saved; s != nil {
		p.Row("Saved:", fmt.Sprintf("about %s GPU-hours, by finding %s sooner", figure(&s.GPUHours), page.Count(int(s.HostDeaths), "dead host")))
	}
}

// table has nothing to show for no lines.
func table[T any](p *page.Page, lines []T, titles []string, cells func(T) []any) {
	if len(lines) == 0 {
		return
	}
	p.Break()
	p.Heading(titles...)
	for i, line := range lines {
		if i == shownLines && !p.Wide {
			p.Line(fmt.Sprintf("and %d more, which -o wide shows", len(lines)-i))
			return
		}
		p.Row(cells(line)...)
	}
}

func printHeld(p *page.Page, title string, lines []Line) {
	table(p, lines, []string{title, "GOODPUT", "GPU-HOURS", "LOST", "IDLE SPARES", "INTERRUPTIONS", "TIME LOST"}, func(l Line) []any {
		return []any{l.label(), l.goodput(), figure(l.GPUHours), l.lost(), figure(l.SpareGPUHours), l.Interruptions, l.atLeast(span(l.LostHours))}
	})
}

func printLosses(p *page.Page, title string, lines []Line) {
	table(p, lines, []string{title, "LOST", "DETECTION", "WAITING", "STARTING", "REDOING", "INTERRUPTIONS", "TIME LOST"}, func(l Line) []any {
		return []any{l.label(), l.lost(), figure(l.Detection), figure(l.Waiting), figure(l.Starting), figure(l.Redoing), l.Interruptions, l.atLeast(span(l.LostHours))}
	})
}

// printHeldTime and printLostTime are for a report in which no job has GPUs that can be counted.
func printHeldTime(p *page.Page, title string, lines []Line) {
	table(p, lines, []string{title, "GOODPUT", "TIME", "INTERRUPTIONS", "TIME LOST"}, func(l Line) []any {
		return []any{l.label(), l.goodput(), span(l.Hours), l.Interruptions, l.atLeast(span(l.LostHours))}
	})
}

func printLostTime(p *page.Page, title string, lines []Line) {
	table(p, lines, []string{title, "INTERRUPTIONS", "TIME LOST"}, func(l Line) []any {
		return []any{l.label(), l.Interruptions, l.atLeast(span(l.LostHours))}
	})
}

func printAdvice(p *page.Page, advice []Advice) {
	table(p, advice, []string{"JOB", "A SAVE TAKES", "FAILS EVERY", "CHECKPOINT EVERY"}, func(a Advice) []any {
		between := fmt.Sprintf("%s (fewer than %d failures)", unknown, leastFailures)
		if a.HoursBetweenFailures != nil {
			between = span(*a.HoursBetweenFailures) + page.If(a.Basis == basisCluster, " (at the cluster's rate)")
		}
		return []any{a.label(), seconds(a.SaveSeconds), between, seconds(a.IntervalSeconds)}
	})
}

// goodput rounds down, so that a job which has lost something never shows all of it.
func (l Line) goodput() string {
	if l.Goodput == nil {
		return unknown
	}
	return page.If(l.PartlyUnknown > 0, "at most ") + fmt.Sprintf("%.1f%%", math.Floor(*l.Goodput*1000)/10)
}

func (l Line) lost() string {
	if l.LostGPUHours == nil {
		return unknown
	}
	return l.atLeast(figure(l.LostGPUHours))
}

func (l Line) atLeast(words string) string { return page.If(l.PartlyUnknown > 0, "at least ") + words }

func figure(hours *float64) string {
	switch {
	case hours == nil:
		return unknown
	case *hours == 0 || *hours >= 100:
		return fmt.Sprintf("%.0f", *hours)
	case *hours >= 1:
		return fmt.Sprintf("%.1f", *hours)
	case *hours < 0.001:
		return "<0.001"
	}
	return fmt.Sprintf("%.3f", *hours)
}

func span(hours float64) string { return seconds(new(hours * 3600)) }

func seconds(s *float64) string {
	if s == nil {
		return unknown
	}
	// A sum over many jobs can be beyond a Duration.
	if days := *s / (24 * 3600); days > 1000 {
		return fmt.Sprintf("%.0fd", days)
	}
	return page.Length(time.Duration(*s * float64(time.Second)))
}
