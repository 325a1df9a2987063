package forge

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
)

const (
	// Of a log up to maxLog bytes, the last logTail go back.
	maxLog       = 128 << 20
	logTail      = 64 << 10
	maxRedirects = 3
)

var colours = regexp.MustCompile(`\x1b\[[0-9;]*[mK]`)

func (c *command) readLog(job fields) (string, error) {
	response, err := c.send(c.dialect.log, job, nil)
	for hops := 0; err == nil && response.StatusCode/100 == 3 && hops < maxRedirects; hops++ {
		_ = response.Body.Close()
		response, err = c.follow(response)
	}
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the log's server answers %d", response.StatusCode)
	}
	return tail(response.Body, c.upstream.Secrets.Mask)
}

// follow fetches a log from the storage that the forge has named. No credential goes along, even
// to the forge's own host. The URL grants access, so only its host is ever shown.
func (c *command) follow(redirect *http.Response) (*http.Response, error) {
	to, err := redirect.Location()
	if err != nil || to.Scheme != "https" && to.Scheme != redirect.Request.URL.Scheme {
		return nil, errors.New("the forge redirects to no URL, or to one without TLS")
	}
	request, err := http.NewRequestWithContext(c.ctx, http.MethodGet, to.String(), nil)
	if err != nil {
		return nil, errors.New("the forge redirects to a broken URL")
	}
	if err := c.announce("GET a log from " + to.Host); err != nil {
		return nil, err
	}
	return c.upstream.RoundTrip(request)
}

// tail returns the end of a log without its colours, with secrets masked.
func tail(log io.Reader, mask func(string) string) (string, error) {
	var kept bytes.Buffer
	cut := false
	for total := int64(0); ; {
		n, err := io.CopyN(&kept, log, logTail)
		total += n
		if total > maxLog {
			return "", fmt.Errorf("the log is larger than %d MiB", maxLog>>20)
		}
		if kept.Len() > logTail {
			kept.Next(kept.Len() - logTail)
			cut = true
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return "", err
		}
	}
	text := lineEnds.Replace(kept.String())
	if cut {
		// Half of a secret would not be masked, so the line that was cut goes.
		_, text, _ = strings.Cut(text, "\n")
		text = "[the log's start is left out]\n" + text
	}
	return mask(colours.ReplaceAllString(text, "")), nil
}
