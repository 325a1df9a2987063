package history

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/imgtool/imgtool/shim/audit"
)

// maxLine is the longest line that can be a record.
const maxLine = 8 << 20

// index says where each record lies, with enough about it to pick records without reading them. It
// is made from the files alone, when first asked, so it shares no lock with Append.
type index struct {
	// stale is set if a file may have been edited in place.
	stale atomic.Bool

	mu    sync.Mutex
	parts []*part
	// classes are the distinct runs, kinds and outcomes, and classOf finds one by its JSON.
	classes []class
	classOf map[string]uint32
	tallies map[string]*runningTally
}

type class struct {
	Run     string        `json:"run"`
	Kind    audit.Kind    `json:"kind"`
	Outcome audit.Outcome `json:"outcome"`
}

// part is the index of one file.
type part struct {
	// file is open only during a query.
	file    *os.File
	entries []entry
	// size counts the bytes that are indexed. They end with seal, by which the file is known again
	// under any name.
	size int64
	seal []byte
}

type entry struct {
	offset, at  int64
	seq         uint64
	size, class uint32
}

// update indexes what is new in the files.
func (x *index) update(files []*os.File) error {
	if x.stale.Swap(false) || x.classOf == nil {
		x.parts, x.classes, x.classOf, x.tallies = nil, nil, map[string]uint32{}, map[string]*runningTally{}
	}
	parts := make([]*part, len(files))
	for i, file := range files {
		parts[i] = &part{}
		if known := slices.IndexFunc(x.parts, func(p *part) bool { return p.isOf(file) && !slices.Contains(parts, p) }); known >= 0 {
			parts[i] = x.parts[known]
		}
		parts[i].file = file
	}
	if len(parts) < len(x.parts) || !slices.Equal(parts[:len(x.parts)], x.parts) {
		clear(x.tallies)
	}
	x.parts = parts
	for _, p := range parts {
		if err := x.extend(p); err != nil {
			return err
		}
	}
	return nil
}

func (p *part) isOf(file *os.File) bool {
	found := make([]byte, len(p.seal))
	_, err := file.ReadAt(found, p.size-int64(len(found)))
	return err == nil && p.size > 0 && bytes.Equal(found, p.seal)
}

func (x *index) extend(p *part) error {
	info, err := p.file.Stat()
	if err != nil || info.Size() <= p.size {
		return err
	}
	added := info.Size() - p.size
	// The buffer holds any record whole, so a line that fills it is none.
	in := bufio.NewReaderSize(io.NewSectionReader(p.file, p.size, added), int(min(added+1, maxLine+1)))
	for {
		line, err := in.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
		if e, ok := x.parse(line); ok {
			e.offset, e.size = p.size, uint32(len(line))
			p.entries = append(p.entries, e)
		}
		p.size += int64(len(line))
		p.seal = append(p.seal[:0], line[max(0, len(line)-80):]...)
	}
}

// parse reads a record's first fields in the order in which they are written, which is many times
// faster than decoding it.
func (x *index) parse(line []byte) (e entry, ok bool) {
	_, rest, _ := bytes.Cut(line, []byte(`,"seq":`))
	number, rest, _ := bytes.Cut(rest, []byte(`,"prev":`))
	e.seq, _ = strconv.ParseUint(string(number), 10, 64)
	_, rest, _ = bytes.Cut(rest, []byte(`",`))
	when, rest := field(rest, `"ts":"`)
	if occurred, after := field(rest, `"occurred":"`); occurred != nil {
		when, rest = occurred, after
	}
	var at time.Time
	if e.seq == 0 || at.UnmarshalText(when) != nil {
		return e, false
	}
	e.at = at.UnixNano()
	_, after := field(rest, `"run":"`)
	_, after = field(after, `"kind":"`)
	_, after = field(after, `"outcome":"`)
	key := rest[:len(rest)-len(after)]
	if e.class, ok = x.classOf[string(key)]; ok {
		return e, true
	}
	var c class
	if json.Unmarshal([]byte("{"+string(bytes.TrimSuffix(key, []byte(",")))+"}"), &c) != nil || c.Kind == "" {
		return e, false
	}
	e.class = uint32(len(x.classes))
	x.classes, x.classOf[string(key)] = append(x.classes, c), e.class
	return e, true
}

// field cuts a string field and its comma off the start of text, if it is there.
func field(text []byte, opening string) (value, rest []byte) {
	if !bytes.HasPrefix(text, []byte(opening)) {
		return nil, text
	}
	for i := len(opening); i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case '"':
			return text[len(opening):i], bytes.TrimPrefix(text[i+1:], []byte(","))
		}
	}
	return nil, text
}
