package client

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
)

// session carries what git says over ssh, in one connection, as the keeper's separate HTTP requests.
type session struct {
	base, service, protocol string
	// in and out lead to git.
	in  io.Reader
	out io.Writer
}

func (s session) fetch() error {
	advertisement, err := s.advertise()
	if err != nil {
		return err
	}
	version2 := bytes.HasPrefix(advertisement[min(4, len(advertisement)):], []byte("version 2"))
	for {
		request, err := s.readRequest()
		switch {
		case err != nil || len(request) <= len(pkt.Flush):
			return err
		case !version2:
			return s.negotiate(request)
		}
		if err := s.call(bytes.NewReader(request), false); err != nil {
			return err
		}
	}
}

// negotiate fetches in the original protocol. Each request must repeat the wants, and each response
// then repeats the list of shallow commits, which git expects only once.
func (s session) negotiate(wants []byte) error {
	deepens := false
	_ = pkt.NewReader(bytes.NewReader(wants)).Lines(func(line string) error {
		deepens = deepens || strings.HasPrefix(line, "deepen")
		return nil
	})
	if deepens {
		if err := s.call(bytes.NewReader(wants), false); err != nil {
			return err
		}
	}
	var haves []byte
	for {
		round, err := s.readRequest()
		if err != nil || len(round) == 0 {
			return err
		}
		if !bytes.HasSuffix(round, []byte(pkt.Flush)) {
			return s.call(bytes.NewReader(bytes.Join([][]byte{wants, haves, round}, nil)), deepens)
		}
		if err := s.call(bytes.NewReader(bytes.Join([][]byte{wants, round}, nil)), deepens); err != nil {
			return err
		}
		haves = append(haves, bytes.TrimSuffix(round, []byte(pkt.Flush))...)
	}
}

func (s session) push() error {
	if _, err := s.advertise(); err != nil {
		return err
	}
	commands, err := s.readRequest()
	if err != nil || len(commands) <= len(pkt.Flush) {
		return err
	}
	// Git ends its output after the pack. Deletes have none, and git then only waits.
	body := io.Reader(bytes.NewReader(commands))
	_ = pkt.NewReader(bytes.NewReader(commands)).Lines(func(line string) error {
		if words := strings.Fields(line); len(words) > 2 && strings.Trim(words[1], "0") != "" {
			body = io.MultiReader(bytes.NewReader(commands), s.in)
		}
		return nil
	})
	return s.call(body, false)
}

// readRequest returns git's packets up to a flush, or up to the done that ends the original
// protocol. It returns none if git has hung up.
func (s session) readRequest() (request []byte, err error) {
	for packets := pkt.NewReader(s.in); ; {
		packet, err := packets.Next()
		if errors.Is(err, io.EOF) {
			return nil, nil
		}
		request = append(request, packet...)
		inCommand := bytes.HasPrefix(request[min(4, len(request)):], []byte("command="))
		if err != nil || string(packet) == pkt.Flush || string(packet) == pkt.Line("done") && !inCommand {
			return request, err
		}
	}
}

func (s session) advertise() ([]byte, error) {
	var advertisement bytes.Buffer
	s.out = io.MultiWriter(s.out, &advertisement)
	// Only over HTTP does a section with the service's name come first.
	err := s.send(http.MethodGet, "/info/refs?service="+s.service, nil, true)
	return advertisement.Bytes(), err
}

func (s session) call(body io.Reader, skipSection bool) error {
	return s.send(http.MethodPost, "/"+s.service, body, skipSection)
}

// send passes the response on to git. skipSection leaves out what comes up to the first flush.
func (s session) send(method, endpoint string, body io.Reader, skipSection bool) error {
	request, err := http.NewRequest(method, s.base+endpoint, body)
	if err != nil {
		return err
	}
	request.Header.Set("Git-Protocol", s.protocol)
	response, err := keeper.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body)
		return errors.New(string(bytes.TrimSpace(reason)))
	}
	if skipSection {
		if err := pkt.NewReader(response.Body).Lines(func(string) error { return nil }); err != nil {
			return err
		}
	}
	_, err = io.Copy(s.out, response.Body)
	return err
}
