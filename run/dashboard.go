package run

import "context"

// Dashboard returns the URL of the daemon's web page, on a loopback address. The URL holds a pair code,
// which works once and for a few minutes. Port 0 stands for any.
func (d *Daemon) Dashboard(ctx context.Context, port uint16) (url string, err error) {
	err = d.client.Call(ctx, "POST /dashboard", port, &url)
	return url, err
}
