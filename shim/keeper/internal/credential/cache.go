package credential

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

const (
	// renewTimeout bounds a credential's command, and the requests for a GitHub App's token.
	renewTimeout = 30 * time.Second
	// expireInterval limits early renewals to two in this time. An agent can provoke refusals,
	// and must not decide how often the host runs a command.
	expireInterval = 5 * time.Second
)

// cache holds a secret that expires.
type cache struct {
	// renew returns a new secret, and the time at which to renew that.
	renew   func(context.Context) (string, time.Time, error)
	renewal singleflight.Group

	mu                  sync.Mutex
	secret              string
	renewAt, nextExpiry time.Time
}

// now has only the wall clock, which goes on while the machine sleeps.
func now() time.Time { return time.Now().Round(0) }

// get returns the secret. All who wait for a renewal share its result, a failure too, and one who
// gives up doesn't end it for the others.
func (c *cache) get(ctx context.Context) (string, error) {
	if secret, fresh := c.current(); fresh {
		return secret, nil
	}
	select {
	case result := <-c.renewal.DoChan("", func() (any, error) { return c.refill() }):
		return result.Val.(string), result.Err
	case <-ctx.Done():
		return "", fmt.Errorf("waiting for the credential: %w", ctx.Err())
	}
}

func (c *cache) current() (secret string, fresh bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.secret, now().Before(c.renewAt)
}

func (c *cache) refill() (string, error) {
	// Another renewal may have ended since the caller looked.
	if secret, fresh := c.current(); fresh {
		return secret, nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), renewTimeout)
	defer cancel()
	secret, renewAt, err := c.renew(ctx)
	if err != nil {
		if ctx.Err() != nil {
			err = fmt.Errorf("no credential within %.0f seconds: %w", renewTimeout.Seconds(), err)
		}
		return "", err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.secret, c.renewAt = secret, renewAt
	return secret, nil
}

func (c *cache) expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nextExpiry.Before(c.renewAt) {
		c.renewAt = c.nextExpiry
	}
	if !now().Before(c.nextExpiry) {
		c.nextExpiry = now().Add(expireInterval)
	}
}
