package agentrun

import (
	"context"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/imgtool/imgtool/images/engine"
)

// slowEngine takes an hour to make a container and another to remove it. Its command runs for a
// minute, or until it gets a signal.
type slowEngine struct{ engine.Prepared }

func (slowEngine) Run(_ context.Context, launch engine.Launch) (int, error) {
	time.Sleep(time.Hour)
	defer time.Sleep(time.Hour)
	launch.Started()
	select {
	case <-time.After(time.Minute):
		return 7, nil
	case received := <-launch.Signals:
		return 128 + int(received.(syscall.Signal)), nil
	}
}

func TestTimeoutCountsOnlyTheCommand(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := func(timeout time.Duration, launch engine.Launch) int {
			code, err := timed{slowEngine{}, timeout}.Run(t.Context(), launch)
			require.NoError(t, err)
			return code
		}
		require.Equal(t, 124, run(time.Second, engine.Launch{}))
		require.Equal(t, 7, run(2*time.Minute, engine.Launch{}))
		signals := make(chan os.Signal, 1)
		signals <- syscall.SIGINT
		require.Equal(t, 130, run(time.Second, engine.Launch{Signals: signals}))
	})
}
