package forge

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"strconv"
	"strings"

	"github.com/imgtool/imgtool/shim/audit"
)

// Limits for one command.
const (
	maxCalls = 200
	maxRead  = 32 << 20
)

var errLimit = fmt.Errorf("one command makes at most %d calls and reads at most %d MiB",
	maxCalls, maxRead>>20)

// statusError is a forge's answer that is not a success.
type statusError struct {
	status int
	text   string
}

func (e *statusError) Error() string { return e.text }

// send makes one call with the credential, once that is in the audit log. It follows no redirect.
func (c *command) send(e *endpoint, values fields, body map[string]any) (*http.Response, error) {
	method, template, _ := strings.Cut(e.call, " ")
	path, err := expand(template, values)
	if err != nil {
		return nil, err
	}
	var encoded []byte
	if e.send != nil {
		allowed := map[string]any{}
		for ours, theirs := range e.send {
			if value, given := body[ours]; given {
				allowed[theirs] = value
			}
		}
		if encoded, err = json.Marshal(allowed); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(c.ctx, method, c.base+path, bytes.NewReader(encoded))
	if err != nil {
		return nil, err
	}
	request.Header = http.Header{"User-Agent": {"deny-gate-keeper"}}
	if e.send != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if err := c.authorize(request); err != nil {
		return nil, err
	}
	if err := c.announce(method + " " + request.URL.RequestURI()); err != nil {
		return nil, err
	}
	response, err := c.upstream.Trusted.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		c.upstream.Credential.Expire()
	}
	return response, err
}

func (c *command) authorize(request *http.Request) error {
	value, err := c.upstream.Credential.Authorization(c.ctx, "bearer")
	if strings.HasPrefix(value, "Basic ") && !c.dialect.basic {
		value, err = c.upstream.Credential.Secret(c.ctx)
		value = "Bearer " + value
	}
	if value != "" {
		request.Header.Set("Authorization", value)
	}
	return err
}

// announce counts and records a call that is about to be made.
func (c *command) announce(call string) error {
	c.calls++
	if c.calls > maxCalls {
		return errLimit
	}
	return c.Journal.Record(c.record(audit.Allowed, call))
}

// call makes one call and decodes its answer.
func (c *command) call(e *endpoint, values fields, body map[string]any) (answer any, err error) {
	response, err := c.send(e, values, body)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, int64(maxRead-c.read+1)))
	c.read += len(data)
	if c.read > maxRead {
		return nil, errLimit
	} else if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&answer)
	if response.StatusCode/100 != 2 {
		return nil, c.failure(response.StatusCode, answer)
	} else if err != nil {
		return nil, errNoAPI
	}
	return answer, nil
}

var errNoAPI = errors.New("the answer is not from that forge's API; check forge and api in the policy")

// failure says what to do about a status. The forge's own words go on only if they are about the
// request's fields, since others may echo the credential in any encoding.
func (c *command) failure(status int, answer any) error {
	advice := "try again later"
	switch status {
	case http.StatusBadRequest, http.StatusConflict, http.StatusUnprocessableEntity:
		said := pick(answer, "errors.0.message|errors.0.field|message|message.0|message.base.0|error")
		advice = fmt.Sprintf("%.500s; check that the lane is pushed, has new commits and has no "+
			"pull request yet", c.upstream.Secrets.Mask(said))
	case http.StatusUnauthorized, http.StatusForbidden:
		advice = "the keeper's credential lacks a right to pull requests, issues or checks, has expired " +
			"or is past its rate limit"
	case http.StatusNotFound, http.StatusGone:
		advice = "check the number, that the branches are pushed, and the credential's rights"
	}
	if status/100 == 3 {
		advice = "it has moved, and the keeper follows no redirect"
	}
	return &statusError{status,
		fmt.Sprintf("the forge answers %d %s: %s", status, http.StatusText(status), advice)}
}

// extract takes an endpoint's fields from an object. All that goes back to an agent, but for logs
// and errors, passes through here.
func (c *command) extract(e *endpoint, object any) fields {
	item := fields{}
	for ours, theirs := range e.read {
		item[ours] = c.upstream.Secrets.Mask(pick(object, theirs))
	}
	return item
}

func (c *command) get(e *endpoint, values fields) (fields, error) {
	answer, err := c.call(e, values, nil)
	return c.extract(e, answer), err
}

// write makes a call that changes something.
func (c *command) write(e *endpoint, values fields, body map[string]any) (fields, error) {
	if err := c.Journal.Check(); err != nil {
		return nil, err
	}
	before := c.calls
	answer, err := c.call(e, values, body)
	if err == nil {
		changed := c.extract(e, answer)
		c.Journal.Note(c.record(audit.Accepted, changed["url"]))
		return changed, nil
	}
	if failed, ok := errors.AsType[*statusError](err); c.calls > before && (!ok || failed.status >= 500) {
		err = fmt.Errorf("%w; the forge may have made the change, so look with pr view first", err)
	}
	return nil, err
}

// items yields the entries of a list, page by page. An error ends it.
func (c *command) items(e *endpoint, values fields) iter.Seq2[fields, error] {
	return func(yield func(fields, error) bool) {
		if e.each == nil {
			c.pages(e, values, yield)
			return
		}
		for parent, err := range c.items(e.each, values) {
			if err != nil {
				yield(nil, err)
				return
			}
			if !c.pages(e, values.with(fields{"id": parent["id"]}), yield) {
				return
			}
		}
	}
}

// pages yields the entries of one call's pages, and reports whether it came to their end.
func (c *command) pages(e *endpoint, values fields, yield func(fields, error) bool) bool {
	for page := 1; ; page++ {
		answer, err := c.call(e, values.with(fields{"page": strconv.Itoa(page)}), nil)
		found := true
		if e.list != "" {
			members, _ := answer.(map[string]any)
			answer, found = members[e.list]
		}
		list, isList := answer.([]any)
		if err == nil && (!found || answer != nil && !isList) {
			err = errNoAPI
		}
		if err != nil {
			yield(nil, err)
			return false
		}
		for _, object := range list {
			if !yield(c.extract(e, object), nil) {
				return false
			}
		}
		if len(list) == 0 || !strings.Contains(e.call, "{page}") {
			return true
		}
	}
}

// collect returns the entries of several lists. If it can have only some, c.incomplete says why.
func (c *command) collect(values fields, endpoints ...*endpoint) (all []fields, err error) {
	for _, e := range endpoints {
		for item, err := range c.items(e, values) {
			failed, _ := errors.AsType[*statusError](err)
			switch {
			case errors.Is(err, errLimit):
				c.incomplete = err.Error()
			case failed != nil && failed.status == http.StatusForbidden && e.instead != nil:
				c.incomplete = "the keeper's credential may not read other apps' checks"
				some, err := c.collect(values, e.instead)
				if err != nil {
					return nil, err
				}
				all = append(all, some...)
			case err != nil:
				return nil, err
			case item["hidden"] == "":
				all = append(all, item)
			}
		}
	}
	return all, nil
}
