package main

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
)

const byteOrderMark = "\ufeff"

// A row is one record of a CSV file. It keeps its first error, so that a caller
// can read all its fields in one expression.
type row struct {
	path           string
	reader         *csv.Reader
	header, fields []string
	err            error
}

// readTable calls each for every record of a file that has the required columns.
func readTable(path string, required []string, each func(*row)) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	in := bufio.NewReader(f)
	// The mark goes before parsing, or it would spoil a quoted first field.
	if start, _ := in.Peek(len(byteOrderMark)); string(start) == byteOrderMark {
		_, _ = in.Discard(len(byteOrderMark))
	}
	r := &row{path: path, reader: csv.NewReader(in)}
	r.reader.FieldsPerRecord = -1
	if !r.next() {
		if r.err != nil {
			return r.err
		}
		return fmt.Errorf("%s:1: the file is empty; want a header with %s", path, strings.Join(required, ", "))
	}
	r.header = r.fields
	for i, name := range r.header {
		if name != "" && slices.Index(r.header, name) < i {
			r.fail(name, "appears twice in the header")
		}
	}
	for _, name := range required {
		if !slices.Contains(r.header, name) {
			r.fail(name, "missing from the header")
		}
	}
	for r.err == nil && r.next() {
		switch got, want := len(r.fields), len(r.header); {
		case got < want:
			r.fail(r.header[got], "missing; the line has %d fields and the header %d", got, want)
		case got > want:
			r.fail(strconv.Itoa(want+1), "not in the header; the line has %d fields and the header %d", got, want)
		default:
			each(r)
		}
	}
	return r.err
}

func (r *row) next() bool {
	fields, err := r.reader.Read()
	if syntax, ok := errors.AsType[*csv.ParseError](err); ok {
		r.err = fmt.Errorf("%s:%d:%d: %w", r.path, syntax.Line, syntax.Column, syntax.Err)
	} else if err != nil && !errors.Is(err, io.EOF) {
		r.err = err
	}
	for i := range fields {
		fields[i] = strings.TrimSpace(fields[i])
	}
	r.fields = fields
	return err == nil
}

// text returns "" for a column that the file does not have.
func (r *row) text(column string) string {
	if i := slices.Index(r.header, column); i >= 0 {
		return r.fields[i]
	}
	return ""
}

func (r *row) number(column string, most int64) int64 {
	n, err := strconv.ParseInt(r.text(column), 10, 64)
	if err != nil || n < 0 || n > most {
		r.fail(column, "%q is not a whole number from 0 to %d", r.text(column), most)
		return 0
	}
	return n
}

func (r *row) fail(column, format string, args ...any) {
	if r.err != nil {
		return
	}
	field := min(max(slices.Index(r.header, column), 0), len(r.fields)-1)
	line, _ := r.reader.FieldPos(field)
	r.err = fmt.Errorf("%s:%d: column %s: %s", r.path, line, column, fmt.Sprintf(format, args...))
}
