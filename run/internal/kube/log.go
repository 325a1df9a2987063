package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/imgtool/imgtool/internal/control"
	"github.com/imgtool/imgtool/internal/history"
	"github.com/imgtool/imgtool/internal/named"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/shim/audit"
)

// log is where a run's records go on this machine. It is a named.Log.
type log struct {
	run string
	// file is that of --audit, if any.
	file    string
	targets []named.Log
	notices io.Writer
	// mark says what has been brought back. Only a named run's is stored.
	mark bookmark
}

// openLog opens the file of --audit, and for a named run the named runs' log too.
func openLog(run, file string, isNamed bool, notices io.Writer) (l *log, err error) {
	l = &log{run: run, notices: cmp.Or(notices, io.Discard)}
	if file != "" {
		if l.file, err = filepath.Abs(file); err != nil {
			return nil, err
		}
		own, err := audit.Open(l.file)
		if err != nil {
			return nil, err
		}
		l.targets = append(l.targets, own)
	}
	if isNamed {
		path, err := history.DefaultPath()
		if err != nil {
			return nil, err
		}
		l.targets = append(l.targets, history.Open(path))
	}
	return l, nil
}

func (l *log) Check() (err error) {
	for _, target := range l.targets {
		err = errors.Join(err, target.Check())
	}
	return err
}

func (l *log) Append(record audit.Record) (err error) {
	record.Run = l.run
	for _, target := range l.targets {
		err = errors.Join(err, target.Append(record))
	}
	return err
}

// add appends a line of the keeper's log, unless this or another imgtool has done so.
func (l *log) add(line []byte) error {
	var record audit.Record
	if err := json.Unmarshal(line, &record); err != nil {
		return err
	}
	if !record.Inside && slices.Contains([]audit.Outcome{audit.Refused, audit.Failed, audit.Unknown}, record.Outcome) {
		fmt.Fprintln(l.notices, "deny-gate-keeper:", record.Describe())
	}
	return l.update(func(mark *bookmark) error {
		if record.Seq <= mark.Records {
			return nil
		}
		mark.Records, record.Occurred = record.Seq, record.TS
		// imgtool has recorded the launch, with more than the keeper knows of it.
		if record.Seq == 1 && record.Kind == audit.Launch && record.Outcome == audit.Allowed {
			return nil
		}
		return l.Append(record)
	})
}

// end records a run's end, once.
func (l *log) end(code int, failure error) error {
	record := audit.Record{Kind: audit.End, ExitCode: &code}
	if failure != nil {
		record.ExitCode, record.Detail = nil, failure.Error()
	}
	return l.update(func(mark *bookmark) error {
		if mark.Ended {
			return nil
		}
		mark.Ended = true
		return l.Append(record)
	})
}

// followRecords brings the keeper's records back as they are written, until finish. With owner, the keeper
// then stops. If one can't be stored, it calls abort.
func (r *run) followRecords(ctx context.Context, owner bool, abort func(error)) (finish func() error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	conn, err := r.connect(ctx, r.name, control.Request{Records: &control.Records{Skip: r.log.mark.Records, Owner: owner}})
	done := make(chan error, 1)
	if err != nil {
		done <- err
	} else {
		go func() { done <- r.log.receive(conn, abort) }()
	}
	return func() error {
		defer cancel()
		if conn != nil {
			_, _ = conn.Write(stream.Frame{Kind: stream.Stdin}.Bytes())
		}
		defer time.AfterFunc(endTimeout, cancel).Stop()
		if err := <-done; err != nil {
			return fmt.Errorf("bringing the audit records back: %w", err)
		}
		return nil
	}
}

func (l *log) receive(conn *connection, abort func(error)) error {
	defer conn.Close()
	for {
		frame, err := stream.Read(conn)
		switch {
		case err != nil:
			return conn.failure()
		case frame.Kind == stream.Exit:
			return nil
		case frame.Kind == stream.Stderr:
			return errors.New(strings.TrimSpace(string(frame.Data)))
		case frame.Kind == stream.Stdout:
			if err := l.add(frame.Data); err != nil {
				abort(err)
				return err
			}
		}
	}
}
