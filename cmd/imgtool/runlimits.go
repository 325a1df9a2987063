package main

import (
	"errors"
	"math"
	"strconv"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/imgtool/imgtool/images/agentrun"
)

// addLimitFlags adds the flags that bound a run. They take the values that Docker's take.
func addLimitFlags(cmd *cobra.Command, options *agentrun.Options) {
	flags, limits := cmd.Flags(), &options.Limits
	limits.Defaults = true
	flags.FuncP("memory", "m", "most memory, swap included, as a `SIZE` such as 2g; 0 for no limit (default: 3/4 of the machine's)",
		func(text string) (err error) {
			limits.Memory, err = parseSize(text)
			if err == nil && limits.Memory == 0 {
				limits.Memory = -1
			} else if err == nil && limits.Memory < 6*units.MiB {
				err = errors.New("give at least 6m, or 0 for no limit")
			}
			return err
		})
	flags.Func("cpus", "use at most the time of `N` processors, such as 1.5 (default: no limit)", func(text string) error {
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) || n != 0 && n < 0.01 {
			return errors.New("give a number from 0.01 up, such as 1.5, or 0 for no limit")
		}
		limits.CPUs = n
		return nil
	})
	flags.Func("pids-limit", "at most `N` processes and threads; -1 for no limit (default: 1/4 of the machine's)",
		func(text string) error {
			// The entrypoint and its checks take about 15 threads.
			const least, kernelMax = 20, 1 << 22
			n, err := strconv.ParseInt(text, 0, 64)
			if err != nil || n < -1 || n > 0 && n < least || n > kernelMax {
				return errors.New("give a whole number from 20 to 4194304, or -1 for no limit")
			}
			if limits.Pids = n; n == 0 {
				limits.Pids = -1
			}
			return nil
		})
	flags.Func("shm-size", "`SIZE` of /dev/shm (default: 2g, or 1/4 of a smaller machine's memory)",
		func(text string) (err error) {
			limits.ShmSize, err = parseSize(text)
			return err
		})
	flags.Func("timeout", "stop the command after `DURATION`, such as 90s or 2h, and exit 124", func(text string) (err error) {
		options.Timeout, err = time.ParseDuration(text)
		if err != nil || options.Timeout < 0 {
			return errors.New("give a duration with its unit, such as 90s, 30m or 2h, or 0 for no limit")
		}
		return nil
	})
}

func parseSize(text string) (int64, error) {
	size, err := units.RAMInBytes(text)
	if err != nil || size < 0 || size > 1024*units.PiB {
		return 0, errors.New("give a size such as 512m or 2g")
	}
	return size, nil
}
