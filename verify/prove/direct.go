package prove

import (
	"context"

	"github.com/imgtool/imgtool/shim/receipt"
)

func (s *seat) directProofs(context.Context, *receipt.Receipt) []receipt.Proof { return nil }
