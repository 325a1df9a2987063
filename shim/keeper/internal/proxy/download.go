package proxy

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
)

const (
	// From this size on, splicing a body saves more than the client's next connection costs.
	largeBody         = 1 << 20
	maxResponseHeader = 1 << 20
)

// errSpliced tells ReverseProxy that the response has been delivered.
var errSpliced = errors.New("spliced")

// download is one plain GET on a connection of its own. http.Transport would hide the socket, and
// copying through the keeper doubles the processor time of a download.
type download struct {
	server net.Conn
	in     *bufio.Reader
}

func isDownload(r *http.Request) bool {
	return r.Method == http.MethodGet && r.URL.Scheme == "http" && r.ContentLength == 0 && r.Header.Get("Upgrade") == ""
}

func (d *download) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Close = true
	if err := request.Write(d.server); err != nil {
		return nil, err
	}
	limited := &io.LimitedReader{R: d.server, N: maxResponseHeader}
	d.in = bufio.NewReader(limited)
	for {
		response, err := http.ReadResponse(d.in, request)
		if err != nil || response.StatusCode >= http.StatusOK {
			limited.N = math.MaxInt64
			return response, err
		}
	}
}

// splice hands a large body to the kernel, and leaves any other response to ReverseProxy.
func (p *Proxy) splice(w http.ResponseWriter, d *download, response *http.Response) error {
	if response.ContentLength < largeBody || response.StatusCode/100 != 2 {
		return nil
	}
	client, out, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	defer client.Close()
	// These few kilobytes fit the socket's buffer. If they fail, so does the rest.
	response.Header.Set("Connection", "close")
	fmt.Fprintf(out, "HTTP/1.1 %d %s\r\n", response.StatusCode, http.StatusText(response.StatusCode))
	_ = response.Header.Write(out)
	_, _ = out.WriteString("\r\n")
	_, _ = io.CopyN(out, d.in, int64(d.in.Buffered()))
	_ = out.Flush()
	p.join(client, d.server)
	return errSpliced
}
