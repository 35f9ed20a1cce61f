package rig

import (
	"strconv"
	"strings"
)

// A Scrape is the text of /metrics.
type Scrape string

// Lines returns the series of gpufrac_NAME that have all the given labels, each written as name=value.
func (s Scrape) Lines(name string, labels ...string) []string {
	var lines []string
next:
	for line := range strings.SplitSeq(string(s), "\n") {
		if !strings.HasPrefix(line, "gpufrac_"+name+"{") && !strings.HasPrefix(line, "gpufrac_"+name+" ") {
			continue
		}
		for _, label := range labels {
			key, value, _ := strings.Cut(label, "=")
			if pair := key + "=" + strconv.Quote(value); !strings.Contains(line, "{"+pair) && !strings.Contains(line, ","+pair) {
				continue next
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// Value returns the value of the one series that Lines finds.
func (s Scrape) Value(name string, labels ...string) (float64, error) {
	lines := s.Lines(name, labels...)
	if err := Want(len(lines) == 1, "want one series of %s%v, found %q", name, labels, lines); err != nil {
		return 0, err
	}
	return strconv.ParseFloat(lines[0][strings.LastIndex(lines[0], " ")+1:], 64)
}

// Within fails unless that value is between low and high.
func (s Scrape) Within(low, high float64, name string, labels ...string) error {
	value, err := s.Value(name, labels...)
	if err != nil {
		return err
	}
	return Want(low <= value && value <= high, "%s%v is %v, want %v to %v", name, labels, value, low, high)
}
