package outbound

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
)

// tunnel connects to the target through the company proxy. It asks by name, which is what such
// proxies filter on.
func (r *Route) tunnel(ctx context.Context) (net.Conn, error) {
	at, err := TargetOf(r.proxy)
	if err != nil || r.proxy.Scheme != "http" && r.proxy.Scheme != "https" {
		return nil, fmt.Errorf("the company proxy %s://%s is no http or https proxy", r.proxy.Scheme, r.proxy.Host)
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	raw, err := r.network.DialTrusted(ctx, "tcp", at.String())
	if err != nil {
		return nil, fmt.Errorf("reaching the company proxy: %w", err)
	}
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn := raw
	if r.proxy.Scheme == "https" {
		conn = tls.Client(raw, &tls.Config{ServerName: at.Host})
	}
	if err := r.connect(conn); err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("asking the company proxy %s: %w", at, err)
	}
	return conn, nil
}

func (r *Route) connect(conn net.Conn) error {
	request := &http.Request{
		Method: http.MethodConnect, URL: &url.URL{Opaque: r.target.String()},
		Host: r.target.String(), Header: http.Header{},
	}
	if user := r.proxy.User; user != nil {
		password, _ := user.Password()
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	if err := request.Write(conn); err != nil {
		return err
	}
	header := bufio.NewReader(oneByteReader{io.LimitReader(conn, 64<<10)})
	response, err := http.ReadResponse(header, request) //nolint:bodyclose // the body is the tunnel
	if err != nil {
		return err
	}
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("it answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return nil
}

// oneByteReader keeps a bufio.Reader from reading past the header, into the tunnel's own bytes.
type oneByteReader struct{ io.Reader }

func (r oneByteReader) Read(p []byte) (int, error) { return r.Reader.Read(p[:min(len(p), 1)]) }
