// Package fetch serves clones and fetches by passing git's own exchange between a client and
// upstream.
package fetch

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/imgtool/imgtool/shim/keeper/internal/pkt"
	"github.com/imgtool/imgtool/shim/keeper/internal/remote"
)

// MaxRequest is the size of the largest request, unpacked. Git's own server takes 10 MiB.
const MaxRequest = 16 << 20

// Serve answers a GET with the advertisement and a POST with upload-pack's response. An error has
// been shown to the client as far as that was still possible.
func Serve(w http.ResponseWriter, r *http.Request, upstream *remote.Remote) error {
	protocol := ""
	if strings.Contains(r.Header.Get("Git-Protocol"), remote.Version2) {
		protocol = remote.Version2
	}
	var response io.ReadCloser
	var err error
	kind, preface := "result", ""
	if r.Method == http.MethodGet {
		kind, preface = "advertisement", pkt.Line("# service="+remote.UploadPack)+pkt.Flush
		response, err = upstream.Advertise(r.Context(), remote.UploadPack, protocol)
	} else {
		response, err = upstream.Call(r.Context(), remote.UploadPack, protocol, http.MaxBytesReader(w, r.Body, MaxRequest))
	}
	if err != nil {
		status := http.StatusBadGateway
		if _, large := errors.AsType[*http.MaxBytesError](err); large {
			status, err = http.StatusRequestEntityTooLarge, fmt.Errorf("a fetch's request is limited to %d MiB", MaxRequest>>20)
		}
		http.Error(w, upstream.ErrorText(err), status)
		return err
	}
	defer response.Close()
	w.Header().Set("Content-Type", "application/x-"+remote.UploadPack+"-"+kind)
	if _, err := io.WriteString(w, preface); err != nil {
		return err
	}
	return relay(w, response, upstream)
}

// relay copies a response, and masks secrets in its progress and error packets.
func relay(w http.ResponseWriter, response io.Reader, upstream *remote.Remote) error {
	in := bufio.NewReaderSize(flushingReader{response, http.NewResponseController(w)}, 64<<10)
	// errorPrefix starts an error packet. Once a pack may follow, that is the third side band.
	packets, errorPrefix := pkt.NewReader(in), "ERR "
	for {
		packet, err := packets.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, pkt.ErrMalformed) && string(packet) == "PACK":
			// A client that asks for no side band gets the pack bare.
			_, err = io.Copy(w, io.MultiReader(bytes.NewReader(packet), in))
			return err
		case err != nil:
			err = fmt.Errorf("reading upstream's response: %w", err)
			_, _ = io.WriteString(w, pkt.Line(fmt.Sprintf("%s%.2000s", errorPrefix, upstream.ErrorText(err))))
			return err
		case slices.Contains([]string{"NAK\n", "ACK ", "pack"}, string(packet[4:min(8, len(packet))])):
			errorPrefix = "\x03"
		}
		if data := packet[4:]; len(data) > 0 && (data[0] == 2 || data[0] == 3 || bytes.HasPrefix(data, []byte("ERR "))) {
			copy(data[1:], upstream.Secrets.Mask(string(data[1:])))
		}
		if _, err := w.Write(packet); err != nil {
			return err
		}
	}
}

// flushingReader flushes the client's response before each read from upstream, so that progress
// shows.
type flushingReader struct {
	io.Reader
	client *http.ResponseController
}

func (f flushingReader) Read(p []byte) (int, error) {
	if err := f.client.Flush(); err != nil {
		return 0, err
	}
	return f.Reader.Read(p)
}
