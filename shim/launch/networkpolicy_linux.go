package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/imgtool/imgtool/shim/gate"
	"github.com/imgtool/imgtool/shim/keeper/link"
)

const (
	// keeperTimeout allows for a keeper whose node is still pulling the image.
	keeperTimeout = 10 * time.Minute
	// enforcementTimeout is how long a network plugin may take to learn of a new pod.
	enforcementTimeout = 30 * time.Second
)

var errNotEnforced = errors.New("the keeper's canary port answers, so no NetworkPolicy closes this pod's egress")

// observeNetworkPolicy fails unless the keeper answers and its canary port does not.
func observeNetworkPolicy(ctx context.Context, interfaces []string) error {
	keeper := link.FromEnv(os.Getenv)
	if keeper == nil {
		return fmt.Errorf("%s=%s needs a keeper, and %s is not set", gate.EnvEgress, EgressNetworkPolicy, link.EnvAddress)
	}
	if len(interfaces) > 1 {
		return fmt.Errorf("the pod has several networks (%s), and a NetworkPolicy covers only one", strings.Join(interfaces, ", "))
	}
	answers, err := keeper.CanaryAnswers(ctx)
	if answers {
		return errNotEnforced
	}
	return err
}

// awaitEgress is checkEgress for a new container. A network plugin learns of a pod some seconds late. Until
// then the pod's egress is open, and the keeper's ingress policy rejects it.
func awaitEgress() *Refusal {
	if os.Getenv(gate.EnvEgress) != EgressNetworkPolicy {
		return checkEgress()
	}
	var open time.Time
	for start := time.Now(); ; {
		waited := time.Since(start)
		// A dropped packet is sent again only after a second, so early attempts are cut short.
		ctx, cancel := context.WithTimeout(context.Background(), 300*time.Millisecond+waited/4)
		_, err := observeEgress(ctx)
		cancel()
		if open.IsZero() && errors.Is(err, errNotEnforced) {
			open = time.Now()
		}
		mayChange := errors.Is(err, errNotEnforced) && time.Since(open) < enforcementTimeout ||
			errors.Is(err, link.ErrUnreachable) && waited < keeperTimeout
		if !mayChange {
			return refuseEgress(err)
		}
		time.Sleep(min(50*time.Millisecond+waited/50, time.Second))
	}
}
